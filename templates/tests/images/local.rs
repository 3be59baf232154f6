//! Images in layouts and archives, and what every image has to obey.

use std::fs;
use std::path::Path;
use std::process::Command;

use holdfast_templates::{Arch, ImageSource, Importer, Source};
use rig::oci::{Image, Layer, digest, gzip};
use serde_json::json;
use tempfile::tempdir;

use crate::packed::{FOREIGN, assert_bad_input, hashes, import, run, saved};

fn layers() -> [Layer; 2] {
    [Layer::new().file("a", "base").file("b", "base"), Layer::new().whiteout("a").file("c", "top")]
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

fn in_a_layout(image: &Image) -> holdfast_templates::Result<holdfast_templates::Image> {
    let layout = tempdir().expect("make a folder");
    image.write(layout.path(), "a");
    import(&text(layout.path())).map(|(image, _)| image)
}

/// An archive in the format of Docker before 25, of one layer with these bytes.
fn old_archive(stored: &[u8], plain: &[u8]) -> Vec<u8> {
    let config = json!({ "config": null, "rootfs": { "diff_ids": [digest(plain)] } }).to_string();
    let manifest =
        json!([{ "Config": "config.json", "RepoTags": null, "Layers": ["b/layer.tar"] }]);
    let blob = format!("{}/layer.tar", "a".repeat(64));
    let files = Layer::new().file("config.json", config).file(&blob, stored);
    let files = files.symlink("b/layer.tar", &format!("../{blob}"));
    files.file("manifest.json", manifest.to_string()).tar()
}

#[test]
fn an_image_brings_its_settings_and_names_its_layers_by_content() {
    let layout = tempdir().unwrap();
    let image = Image::new(layers()).env("A", "old").env("A", "x=y").env("EMPTY", "");
    let image = image.user("app:staff").workdir("/app").entrypoint(&["run"]).cmd(&["-v", ""]);
    let manifest = image.write(layout.path(), "a");

    let (image, packed) = import(&text(layout.path())).unwrap();
    assert_eq!((&image.digest, packed), (&manifest, hashes(&layers())));
    assert_eq!(json!(image.env), json!({ "A": "x=y", "EMPTY": "" }));
    assert_eq!(
        json!([image.user, image.workdir, image.entrypoint, image.cmd]),
        json!(["app:staff", "/app", ["run"], ["-v", ""]])
    );
    for (found, tar) in image.layers.iter().zip(layers().map(|layer| layer.tar())) {
        assert_eq!((&found.id, found.bytes), (&digest(&tar), gzip(&tar).len() as u64));
    }

    let blank = Image::new(layers()).user("").workdir("").set("/config/Env", ());
    let blank = in_a_layout(&blank).unwrap();
    assert_eq!((blank.user, blank.workdir, blank.env.len()), (None, None, 0));
}

#[test]
fn every_form_that_skopeo_writes_gives_the_same_layers() {
    let Some(skopeo) = rig::tool("skopeo") else { return };
    let folder = tempdir().unwrap();
    Image::new(layers()).write(&folder.path().join("layout"), "a");
    let script = "copy() { \"$0\" --insecure-policy copy oci:layout \"$@\"; }
        copy docker-archive:docker.tar:team/app:1; copy oci-archive:oci.tar:1
        copy oci:zstd:1 --dest-compress-format zstd --dest-compress
        gzip -k docker.tar; gzip -k oci.tar; tar -C layout -cf dot.tar .";
    run(Command::new("sh").args(["-ec", script]).arg(skopeo).current_dir(&folder));

    let (at, expected) = (text(folder.path()), hashes(&layers()));
    for name in ["docker.tar", "docker.tar.gz", "oci.tar", "oci.tar.gz:1", "zstd", "dot.tar"] {
        let name = format!("{at}/{name}");
        assert!(matches!(Source::parse(&name).unwrap(), Source::Image(_)), "{name}");
        assert_eq!(import(&name).unwrap().1, expected, "{name}");
    }
    for name in [format!("docker-archive:{at}/docker.tar:team/app:1"), format!("oci:{at}/layout:a")]
    {
        assert_eq!(import(&name).unwrap().1, expected, "{name}");
    }
}

#[test]
fn a_layer_may_be_compressed_in_any_way_and_lack_its_end_marker() {
    let layer = Layer::new().file("a", "x");
    let (tar, expected) = (layer.tar(), hashes(&[layer]));
    let zstd = zstd::encode_all(&tar[..], 1).unwrap();
    for (stored, plain) in [(&tar[..], &tar[..]), (&zstd, &tar), (&tar[..513], &tar[..513])] {
        let archive = saved(&old_archive(stored, plain));
        assert_eq!(import(&text(archive.path())).unwrap().1, expected);
    }
    let empty = saved(&old_archive(b"", b""));
    assert_eq!(import(&text(empty.path())).unwrap().1, hashes(&[Layer::new()]));
    let cut = saved(&old_archive(&tar[..512], &tar[..512]));
    assert_bad_input(import(&text(cut.path())), "ends too early");
}

#[test]
fn one_of_several_images_is_picked_by_its_tag_and_its_platform() {
    let layout = tempdir().unwrap();
    let at = text(layout.path());
    let (host, other) = (Arch::HOST.to_string(), FOREIGN.to_string());
    let of = |os, architecture: &str| {
        Image::new(layers()).set("/os", os).set("/architecture", architecture)
    };
    let ours = of("linux", &host).write(layout.path(), "docker.io/library/app:1");
    let foreign = [of("unknown", "unknown"), of("linux", &other), of("windows", &host)];
    Image::write_index(&foreign, layout.path(), "foreign");
    Image::write_index(&[&foreign[..], &[of("linux", &host)]].concat(), layout.path(), "all");

    for tag in ["1", "app:1", "docker.io/library/app:1", "all", &ours] {
        assert_eq!(import(&format!("{at}:{tag}")).unwrap().0.digest, ours, "{tag}");
    }
    assert_bad_input(import(&at), "there are all, docker.io/library/app:1, foreign");
    assert_bad_input(import(&format!("{at}:2")), "no image called \"2\"");
    assert_bad_input(
        import(&format!("{at}:foreign")),
        &format!("are linux/{other}, windows/{host}\n"),
    );
    assert_bad_input(in_a_layout(&of("linux", &other)), &format!("`--arch {other}`"));
}

#[test]
fn each_architecture_gets_its_own_image_of_an_index() {
    let (layout, importer) = (tempdir().unwrap(), Importer::new().unwrap());
    let of = |name: &str| Image::new(layers()).set("/architecture", name).user(name);
    Image::write_index(&["", "arm", "arm64", "riscv64", "amd64"].map(of), layout.path(), "all");
    of("aarch64").write(layout.path(), "one");
    let user = |tag, arch| {
        let source = ImageSource::parse(&format!("{}:{tag}", text(layout.path())), layout.path())?;
        importer.resolve(&source, arch).map(|image| image.user.unwrap())
    };
    assert_eq!(user("all", Arch::Amd64).unwrap(), "amd64");
    assert_eq!(user("all", Arch::Arm64).unwrap(), "arm64");
    assert_eq!(user("one", Arch::Arm64).unwrap(), "aarch64");
    assert_bad_input(
        user("one", Arch::Amd64),
        "not for linux/amd64; its platforms are linux/aarch64",
    );
}

#[test]
fn an_image_cannot_pass_its_layer_off_as_another() {
    let [base, other] = layers();
    let claiming = |ids: &[String]| Image::new([other.clone()]).set("/rootfs/diff_ids", ids);
    assert_bad_input(in_a_layout(&claiming(&[digest(&base.tar())])), "but the image calls it");
    assert_bad_input(in_a_layout(&claiming(&[])), "disagree on the number");
    assert_bad_input(in_a_layout(&claiming(&["sha256:../a".into()])), "not a SHA-256 digest");

    let with_a_tail = saved(&old_archive(&[base.tar(), other.tar()].concat(), &base.tar()));
    assert_bad_input(import(&text(with_a_tail.path())), "but the image calls it");
}

#[test]
fn a_change_to_any_blob_is_noticed() {
    let layout = tempdir().unwrap();
    Image::write_index(&[Image::new(layers())], layout.path(), "a");
    let blobs = fs::read_dir(layout.path().join("blobs/sha256")).unwrap();
    let blobs: Vec<_> = blobs.map(|blob| blob.unwrap().path()).collect();
    assert_eq!(blobs.len(), 5);
    for blob in blobs {
        let original = fs::read(&blob).unwrap();
        let mut changed = original.clone();
        changed[original.len() / 2] ^= 1;
        for bytes in [&changed, &original[..20]] {
            fs::write(&blob, bytes).unwrap();
            assert_bad_input(import(&text(layout.path())), "does not match its content");
        }
        fs::remove_file(&blob).unwrap();
        assert_bad_input(import(&text(layout.path())), "is missing");
        fs::write(&blob, original).unwrap();
    }
}

#[test]
fn layers_are_limited_in_number_and_listed_once() {
    let [base, top] = layers();
    let repeated = [&base, &top].into_iter().cycle().cloned();
    let image = in_a_layout(&Image::new(repeated.clone().take(127))).unwrap();
    let ids: Vec<_> = image.layers.into_iter().map(|layer| layer.id).collect();
    assert_eq!(ids, [digest(&top.tar()), digest(&base.tar())]);
    assert_bad_input(in_a_layout(&Image::new(repeated.take(128))), "128 layers");
    assert_bad_input(in_a_layout(&Image::new([])), "0 layers");
}

#[test]
fn a_name_is_a_path_only_if_that_holds_images() {
    let folder = tempdir().unwrap();
    Image::new(layers()).write(&folder.path().join("app"), "a");
    fs::create_dir(folder.path().join("python")).unwrap();
    fs::write(folder.path().join("root.tar"), layers()[0].tar()).unwrap();
    let parse = |name| ImageSource::parse(name, folder.path());
    for (name, full) in [
        ("python", "docker.io/library/python:latest"),
        (" python:3.13\n", "docker.io/library/python:3.13"),
        ("debian:12", "docker.io/library/debian:12"),
        ("team/app", "docker.io/team/app:latest"),
        ("docker://app:a", "docker.io/library/app:a"),
        ("localhost:5000/app", "localhost:5000/app:latest"),
        ("app:a", &format!("{}/app:a", folder.path().display())),
    ] {
        assert_eq!(parse(name).unwrap().to_string(), full);
    }
    for (name, cause) in [
        ("./missing", "No such file"),
        ("out/missing.tar.gz:1", "No such file"),
        ("oci:missing", "No such file"),
        ("root.tar", "neither an OCI layout nor an archive"),
        ("team/App", "lower case"),
        ("https://registry.example/app", "neither a file nor an image"),
        ("", "neither a file nor an image"),
    ] {
        assert_bad_input(parse(name), cause);
    }
    assert!(matches!(Source::parse(&text(&folder.path().join("root.tar"))), Ok(Source::Tar(_))));
    assert!(matches!(Source::parse("docker://debian:12"), Ok(Source::Image(_))));
}
