//! Pulls from the real `docker-registry`.

use holdfast_templates::Importer;
use rig::Registry;
use rig::oci::{Image, Layer};
use tempfile::tempdir;

use crate::packed::{FOREIGN, assert_bad_input, hashes, import, resolve};

#[test]
fn an_image_is_pulled_in_every_format_by_tag_and_by_digest() {
    let Some(registry) = Registry::start() else { return };
    let layers = [Layer::busybox(), Layer::new().whiteout("bin/vi")];
    let ours = Image::new(layers.clone()).user("1000");
    let layout = tempdir().unwrap();
    let foreign = Image::new([Layer::new()]).set("/architecture", FOREIGN.to_string());
    Image::write_index(&[foreign, ours.clone()], layout.path(), "a");

    let expected = hashes(&layers);
    for reference in [
        registry.push_layout(layout.path(), "zstd", &["--dest-compress-format=zstd"]),
        registry.push_layout(layout.path(), "docker", &["--format=v2s2"]),
        registry.push(&ours, "team/app:1"),
    ] {
        let (image, packed) = import(&reference).unwrap();
        assert_eq!((packed, image.user.as_deref()), (expected.clone(), Some("1000")));
        let pinned = resolve(&Importer::new().unwrap(), &format!("{reference}@{}", image.digest));
        assert_eq!(pinned.unwrap().layers, image.layers);
    }
}

#[test]
fn an_image_stays_what_it_was_resolved_to_and_costs_one_request_a_part() {
    let Some(registry) = Registry::start() else { return };
    let reference = registry.push(&Image::new([Layer::new().file("a", "old")]), "app");
    let (importer, folder) = (Importer::new().unwrap(), tempdir().unwrap());

    let before = registry.requests();
    let image = resolve(&importer, &reference).unwrap();
    assert_eq!(registry.requests() - before, 2);

    registry.push(&Image::new([Layer::new().file("a", "new")]), "app");
    let before = registry.requests();
    importer.pack_layer(&image, 0, &folder.path().join("layer")).unwrap();
    assert_eq!(registry.requests() - before, 1);
    assert_ne!(resolve(&importer, &reference).unwrap().digest, image.digest);
    assert_bad_input(resolve(&importer, &format!("{reference}:typo")), "manifest unknown");
}
