//! Small OCI images, described in code.
//!
//! ```no_run
//! use holdfast_rig::oci::{Image, Layer};
//!
//! let app = Layer::new().file("app/run", "#!/bin/sh\nid").mode(0o755).whiteout("bin/vi");
//! Image::new([Layer::busybox(), app]).user("1000").write("layout".as_ref(), "app");
//! ```

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

/// The time of every entry that is given no other: 2023-11-14.
pub const MODIFIED: u64 = 1_700_000_000;

const MEDIA: &str = "application/vnd.oci.image";
const TAG: &str = "org.opencontainers.image.ref.name";

/// A layer's entries, in order. `mode`, `owner` and `pax` change the one that was added last.
#[derive(Clone, Default)]
pub struct Layer(Vec<Entry>);

#[derive(Clone)]
struct Entry {
    header: Header,
    path: String,
    /// A link's target, or else the content.
    data: Vec<u8>,
    pax: Vec<(String, Vec<u8>)>,
}

impl Layer {
    /// A layer with no entries.
    pub fn new() -> Self {
        Self::default()
    }

    /// A static busybox and its applets in `/bin`, and a `/tmp`.
    pub fn busybox() -> Self {
        let bin = crate::busybox_root().join("bin");
        let names = fs::read_dir(&bin).expect("list /bin").flatten().map(|file| file.file_name());
        let mut applets: Vec<_> = names.filter(|name| name != "busybox").collect();
        applets.sort();
        let busybox = fs::read(bin.join("busybox")).expect("read busybox");
        let layer = Self::new().folder("tmp").mode(0o1777).folder("bin");
        applets.iter().fold(layer.file("bin/busybox", busybox).mode(0o755), |layer, applet| {
            layer.symlink(&format!("bin/{}", applet.display()), "busybox")
        })
    }

    /// Adds a file of root's, with mode 644.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.add(EntryType::Regular, path, content.as_ref(), 0o644)
    }

    /// Adds a folder of root's, with mode 755.
    pub fn folder(self, path: &str) -> Self {
        self.add(EntryType::Directory, path, b"", 0o755)
    }

    /// Adds a symbolic link.
    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.add(EntryType::Symlink, path, target.as_bytes(), 0o777)
    }

    /// Adds another name for `target`.
    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.add(EntryType::Link, path, target.as_bytes(), 0o644)
    }

    /// Deletes `path` from the layers below.
    pub fn whiteout(self, path: &str) -> Self {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        self.file(&format!("{folder}.wh.{name}"), "")
    }

    /// Hides what the layers below have in `folder`.
    pub fn opaque(self, folder: &str) -> Self {
        self.file(&format!("{folder}/.wh..wh..opq"), "")
    }

    /// Sets the last entry's permission bits.
    pub fn mode(mut self, mode: u32) -> Self {
        self.last().header.set_mode(mode);
        self
    }

    /// Sets the last entry's owner.
    pub fn owner(mut self, uid: u32, gid: u32) -> Self {
        self.last().header.set_uid(uid.into());
        self.last().header.set_gid(gid.into());
        self
    }

    /// Gives the last entry an extended header, such as `mtime` or `SCHILY.xattr.user.a`.
    pub fn pax(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.last().pax.push((key.to_owned(), value.as_ref().to_vec()));
        self
    }

    /// The layer as a plain tar file.
    pub fn tar(&self) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for Entry { mut header, path, data, pax } in self.0.iter().cloned() {
            let pax = pax.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
            tar.append_pax_extensions(pax).expect("add extended headers");
            if matches!(header.entry_type(), EntryType::Symlink | EntryType::Link) {
                tar.append_link(&mut header, path, &*String::from_utf8_lossy(&data))
            } else {
                header.set_size(data.len() as u64);
                tar.append_data(&mut header, path, data.as_slice())
            }
            .expect("add an entry");
        }
        tar.into_inner().expect("finish the layer")
    }

    fn add(mut self, kind: EntryType, path: &str, data: &[u8], mode: u32) -> Self {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_mtime(MODIFIED);
        let path = path.trim_start_matches('/').to_owned();
        self.0.push(Entry { header, path, data: data.to_vec(), pax: Vec::new() });
        self.mode(mode).owner(0, 0)
    }

    fn last(&mut self) -> &mut Entry {
        self.0.last_mut().expect("the layer has an entry")
    }
}

/// An image for this machine's platform, with gzip layers.
#[derive(Clone)]
pub struct Image {
    layers: Vec<Layer>,
    config: Value,
}

impl Image {
    /// An image of these layers, the lowest first.
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Self {
        let arch = templates::Arch::HOST.to_string();
        let config = json!({ "os": "linux", "architecture": arch, "config": { "Env": [] } });
        Self { layers: layers.into_iter().collect(), config }
    }

    /// Adds an `ENV`.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        let env = self.config["config"]["Env"].as_array_mut().expect("Env is a list");
        env.push(format!("{name}={value}").into());
        self
    }

    /// Sets `USER`.
    pub fn user(self, user: &str) -> Self {
        self.set("/config/User", user)
    }

    /// Sets `WORKDIR`.
    pub fn workdir(self, folder: &str) -> Self {
        self.set("/config/WorkingDir", folder)
    }

    /// Sets `ENTRYPOINT`.
    pub fn entrypoint(self, words: &[&str]) -> Self {
        self.set("/config/Entrypoint", words)
    }

    /// Sets `CMD`.
    pub fn cmd(self, words: &[&str]) -> Self {
        self.set("/config/Cmd", words)
    }

    /// Sets any field of the configuration, such as `/architecture`, to a true or a false value.
    pub fn set(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        *pointer.split('/').skip(1).fold(&mut self.config, |at, key| &mut at[key]) = value.into();
        self
    }

    /// Adds the image to the OCI layout in `layout`, made if need be. Returns the manifest's digest.
    pub fn write(&self, layout: &Path, tag: &str) -> String {
        add_to_index(layout, tag, self.store(layout))
    }

    /// As [`Image::write`], for an index of `images`, one for each platform.
    pub fn write_index(images: &[Self], layout: &Path, tag: &str) -> String {
        let manifests = images.iter().map(|image| {
            let (mut manifest, config) = (image.store(layout), &image.config);
            manifest["platform"] =
                json!({ "os": config["os"], "architecture": config["architecture"] });
            manifest
        });
        let index = json!({ "manifests": Vec::from_iter(manifests) });
        add_to_index(layout, tag, store_document(layout, "index.v1+json", index))
    }

    fn store(&self, layout: &Path) -> Value {
        let tars: Vec<_> = self.layers.iter().map(Layer::tar).collect();
        let mut config = self.config.clone();
        if config["rootfs"].is_null() {
            let ids: Vec<_> = tars.iter().map(|tar| digest(tar)).collect();
            config["rootfs"] = json!({ "type": "layers", "diff_ids": ids });
        }
        let config = store_blob(layout, "config.v1+json", config.to_string().as_bytes());
        let layers = tars.iter().map(|tar| store_blob(layout, "layer.v1.tar+gzip", &gzip(tar)));
        let manifest = json!({ "config": config, "layers": Vec::from_iter(layers) });
        store_document(layout, "manifest.v1+json", manifest)
    }
}

/// `sha256:` and the hash of `bytes`.
pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// `bytes` as they are stored in a layer's blob.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("compress")
}

fn store_document(layout: &Path, kind: &str, mut document: Value) -> Value {
    document["schemaVersion"] = 2.into();
    document["mediaType"] = format!("{MEDIA}.{kind}").into();
    store_blob(layout, kind, document.to_string().as_bytes())
}

/// Returns the blob's descriptor.
fn store_blob(layout: &Path, kind: &str, bytes: &[u8]) -> Value {
    let digest = digest(bytes);
    fs::create_dir_all(layout.join("blobs/sha256")).expect("create the layout");
    fs::write(layout.join("blobs").join(digest.replace(':', "/")), bytes).expect("write a blob");
    json!({ "mediaType": format!("{MEDIA}.{kind}"), "digest": digest, "size": bytes.len() })
}

fn add_to_index(layout: &Path, tag: &str, mut descriptor: Value) -> String {
    let path = layout.join("index.json");
    let mut index = match fs::read(&path) {
        Ok(bytes) => serde_json::from_slice(&bytes).expect("read the index"),
        Err(_) => json!({ "schemaVersion": 2, "manifests": [] }),
    };
    let digest = descriptor["digest"].as_str().expect("a digest").to_owned();
    descriptor["annotations"] = json!({ TAG: tag });
    let manifests = index["manifests"].as_array_mut().expect("a list of manifests");
    manifests.retain(|manifest| manifest["annotations"][TAG] != tag);
    manifests.push(descriptor);
    fs::write(path, index.to_string()).expect("write the index");
    fs::write(layout.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#).expect("mark it");
    digest
}
