//! What each region's store gets to see of a fleet file and an environment. No request is sent.

#![cfg(test)]

use std::fs;

use holdfast_client::fleet_file::{Access, Environment, load};
use tempfile::TempDir;

const SECRET: &str = "hunter2";

const REGIONS: &str = r#"# Each with another source of credentials.
[regions.us]
bucket = "s3://fleet-us"
credentials = "environment"
settings = { AWS_REGION = "us-east-2" }

[regions.eu]
bucket = "s3://fleet-eu"
endpoint = "http://127.0.0.1:1"
credentials = { AWS_ACCESS_KEY_ID = "$EU_KEY", AWS_SECRET_ACCESS_KEY = "${EU_SECRET}" }

[regions.lab]
bucket = "s3://fleet-lab"
credentials = { profile = "lab" }
"#;

fn read(folder: &TempDir, text: impl AsRef<[u8]>) -> Result<Vec<Access>, String> {
    fs::write(folder.path().join("fleet.toml"), text).unwrap();
    load(&folder.path().join("fleet.toml")).map_err(|error| error.to_string())
}

fn variables(text: &str) -> Environment {
    let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Writes `~/.aws`, and returns the variable that leads there.
fn home(folder: &TempDir, credentials: &str, config: &str) -> String {
    let aws = folder.path().join(".aws");
    fs::create_dir_all(&aws).unwrap();
    fs::write(aws.join("credentials"), credentials).unwrap();
    fs::write(aws.join("config"), config).unwrap();
    format!("HOME={}", folder.path().display())
}

#[test]
fn each_region_sees_its_own_credentials_and_endpoint_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let home = home(
        &folder,
        "\u{feff}[default]\r\naws_access_key_id=no\r\n\r\n; ours\r\n[lab]\r\nAWS_ACCESS_KEY_ID = lab\r\naws_secret_access_key = a#b;c=\r\n",
        "[profile lab]\nregion = lab-1\nendpoint_url = http://127.0.0.1:2\ns3 =\n  region = nested\n",
    );
    let env = variables(&format!(
        "{home} AWS_ACCESS_KEY_ID=us AWS_SECRET_ACCESS_KEY=us-secret AWS_SESSION_TOKEN=us-token \
         AWS_ENDPOINT_URL=http://127.0.0.1:3 AWS_ENDPOINT_URL_S3=http://127.0.0.1:3 AWS_REGION=other \
         HOLDFAST_INSTANCE_CREDENTIALS=true EU_KEY=eu EU_SECRET=eu-secret"
    ));

    let regions = read(&folder, REGIONS).unwrap();

    let seen: Vec<_> = regions.iter().map(|region| region.environment(&env).unwrap()).collect();
    let expected = [
        "AWS_ACCESS_KEY_ID=us AWS_SECRET_ACCESS_KEY=us-secret AWS_SESSION_TOKEN=us-token AWS_REGION=us-east-2",
        "AWS_ACCESS_KEY_ID=eu AWS_SECRET_ACCESS_KEY=eu-secret AWS_ENDPOINT_URL=http://127.0.0.1:1",
        "AWS_ACCESS_KEY_ID=lab AWS_SECRET_ACCESS_KEY=a#b;c= AWS_REGION=lab-1 AWS_ENDPOINT_URL=http://127.0.0.1:2",
    ];
    assert_eq!(seen, expected.map(variables));
}

#[test]
fn a_region_that_lacks_its_credentials_never_falls_back_on_others() {
    let folder = TempDir::new().unwrap();
    let regions = read(&folder, REGIONS).unwrap();
    let refusal = |at: usize, env: &str| {
        let env = variables(&format!("{env} HOLDFAST_INSTANCE_CREDENTIALS=true"));
        let error = regions[at].environment(&env).unwrap_err().to_string();
        assert!(error.contains("\nhelp: ") && !error.contains(SECRET), "{error}");
        error
    };
    assert!(refusal(0, "AWS_ACCESS_KEY_ID=hunter2").contains("the environment has no credentials"));
    let usual = "AWS_ACCESS_KEY_ID=hunter2 AWS_SECRET_ACCESS_KEY=hunter2";
    assert!(
        refusal(1, &format!("{usual} EU_KEY=hunter2"))
            .contains("EU_SECRET is not set, for the region at ")
    );
    let keys = "aws_access_key_id = hunter2\naws_secret_access_key = hunter2";
    for (credentials, config, hint) in [
        (format!("[default]\n{keys}"), "", "no profile `lab`"),
        ("[lab]\naws_secret_access_key = hunter2".into(), "", "no keys of its own"),
        (format!("[lab]\n{keys}"), "[profile lab]\nrole_arn = x", "no keys of its own"),
        (String::new(), "[profile lab]\ncredential_process = touch hunter2", "no keys of its own"),
        (format!("\n[lab\n{keys}"), "", "credentials, line 2"),
    ] {
        let error = refusal(2, &format!("{usual} {}", home(&folder, &credentials, config)));
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn a_file_from_windows_reads_the_same_and_a_folder_is_beside_it() {
    let folder = TempDir::new().unwrap();
    let windows = format!("\u{feff}{}", REGIONS.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let plain = read(&folder, REGIONS);
    assert_eq!([read(&folder, windows), read(&folder, utf16)], [plain.clone(), plain]);

    let regions = read(&folder, "regions.here.bucket = 'buckets/one'").unwrap();
    assert_eq!(regions[0].location.as_folder(), Some(&*folder.path().join("buckets/one")));
}

#[test]
fn a_bad_file_is_refused_at_its_line_and_no_secret_is_repeated() {
    let folder = TempDir::new().unwrap();
    let s3 = |rest: &str| format!("[regions.eu]\nbucket = 's3://b'\n{rest}\n");
    let keys = |id: &str| {
        s3(&format!("credentials = {{ AWS_ACCESS_KEY_ID = {id}, AWS_SECRET_ACCESS_KEY = '$S' }}"))
    };
    for (text, line, hint) in [
        ("[region.eu]".to_owned(), 1, "did you mean `regions`?"),
        ("[[regions]]\nname = 'eu'".to_owned(), 1, "takes a table"),
        ("[regions.'a/b']\nbucket = 'x'".to_owned(), 1, "not a valid region name"),
        ("\n[regions.eu]".to_owned(), 2, "has no `bucket`"),
        ("[regions.eu]\nbucket = ''".to_owned(), 2, "is empty"),
        ("[regions.eu]\nbucket = 's3://me:hunter2@b'".to_owned(), 2, "not a bucket"),
        ("[regions.eu]\nbucket = 'https://me:hunter2@b'".to_owned(), 2, "in `endpoint`"),
        (
            "[regions.eu]\nbucket = 'b'\nendpoint = 'http://127.0.0.1:1'".to_owned(),
            3,
            "is a folder",
        ),
        ("[regions.a]\nbucket = 'b'\n[regions.b]\nbucket = 'b'".to_owned(), 3, "of an earlier one"),
        ("[regions.a]\nbucket = 'b'\n[regions.a]".to_owned(), 3, "bad TOML"),
        (s3(""), 1, "has no `credentials`"),
        (s3("endpiont = 'x'"), 3, "did you mean `endpoint`?"),
        (s3("region = 'eu-west-1'"), 3, "AWS_REGION"),
        (s3("endpoint = 'http://me:hunter2@127.0.0.1:1'"), 3, "not a server's address"),
        (s3("secret_access_key = 'hunter2'"), 3, "unknown key"),
        (s3("credentials = 'hunter2'"), 3, "names no source"),
        (s3("credentials = hunter2"), 3, "bad TOML"),
        (s3("credentials = { profile = 'hunter2"), 3, "bad TOML"),
        (s3("credentials = { AWS_ACCESS_KEY_ID = '$K' }"), 3, "not one whole way"),
        (s3("credentials = { GOOGLE_BEARER_TOKEN = '$K' }"), 3, "unknown key"),
        (s3("settings = { AWS_SECRET_ACCESS_KEY = 'hunter2' }"), 3, "unknown key"),
        (keys("'hunter2'"), 3, "no secret belongs in this file"),
        (keys("7"), 3, "takes text"),
        (keys("'$K', profile = 'p'"), 3, "not one whole way"),
    ] {
        let error = read(&folder, &text).unwrap_err();
        let is_clear =
            error.contains(&format!("fleet.toml, line {line}: ")) && error.contains(hint);
        assert!(
            is_clear && error.contains("\nhelp: ") && !error.contains(SECRET),
            "{text}\n{error}"
        );
    }
    assert!(read(&folder, "# nothing\n").unwrap_err().contains("lists no region"));
}
