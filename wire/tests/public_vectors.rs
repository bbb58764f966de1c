//! The RFCs' own examples, read from the folder in `RCTP_PUBLIC_VECTORS`.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::{fs, path::PathBuf};

use http::{HeaderMap, HeaderName};
use rctp_wire::{
    httpsig::{Message, field, signature_base},
    json,
    key::{PublicKey, thumbprint},
    log::{Checkpoint, Node, Proof, Tiles},
};
use serde_json::Value;
use sfv::{Dictionary, ListEntry, Parser};

fn path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("RCTP_PUBLIC_VECTORS").unwrap()).join(name)
}

fn read(name: &str) -> Value {
    serde_json::from_slice(&fs::read(path(name)).unwrap()).unwrap()
}

#[test]
#[ignore = "needs RCTP_PUBLIC_VECTORS"]
fn rfc_9421_examples_give_their_bases_and_verdicts() {
    let (keys, cases) = (read("rfc9421/keys.json"), read("rfc9421/cases.json"));
    let cases = cases.get("cases").unwrap_or(&cases).as_array().unwrap();
    assert!(cases.len() >= 11);
    for case in cases {
        let (sent, label) = (&case["message"], case["label"].as_str().unwrap());
        let line = |line: &Value| {
            (
                line[0].as_str().unwrap().parse::<HeaderName>().unwrap(),
                line[1].as_str().unwrap().parse().unwrap(),
            )
        };
        let headers: HeaderMap = sent["headers"].as_array().unwrap().iter().map(line).collect();
        let text = |name: &str| sent[name].as_str().unwrap_or_default();
        let message = Message {
            method: text("method"),
            scheme: "https",
            authority: headers.get("host").map_or("", |host| host.to_str().unwrap()),
            target: text("target"),
            status: sent["status"].as_u64().map(|status| status as u16),
            headers: &headers,
            body: text("body").as_bytes(),
        };
        let member = |name| {
            Parser::new(&*field(&headers, name).unwrap()).parse::<Dictionary>().unwrap().get(label).cloned()
        };
        let (Some(ListEntry::InnerList(input)), Some(ListEntry::Item(signature))) =
            (member("signature-input"), member("signature"))
        else {
            panic!("{} has no signature {label}", case["id"]);
        };
        let base = signature_base(&message, &input).unwrap();
        if let Some(expected) = case["signature_base"].as_str() {
            assert_eq!(String::from_utf8_lossy(&base), expected);
        }
        let key = PublicKey::from_jwk(
            &serde_json::from_value(keys[case["keyid"].as_str().unwrap()]["jwk"].clone()).unwrap(),
        )
        .unwrap();
        assert_eq!(
            key.verifies(&base, signature.bare_item.as_byte_sequence().unwrap()),
            case["valid"],
            "{}",
            case["id"]
        );
    }
}

#[test]
#[ignore = "needs RCTP_PUBLIC_VECTORS"]
fn rfc_7638_example_gives_its_thumbprint() {
    let case = read("rfc7638/thumbprint.json");
    assert_eq!(thumbprint(&case["jwk"]).unwrap().to_string(), case["sha256_thumbprint"]);
}

#[test]
#[ignore = "needs RCTP_PUBLIC_VECTORS"]
fn rfc_8785_documents_and_numbers_are_canonical() {
    let names: Vec<_> =
        fs::read_dir(path("rfc8785/input")).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert!(names.len() >= 6);
    for name in names.iter().map(|name| name.display()) {
        let canonical = json::canonical(&read(&format!("rfc8785/input/{name}"))).unwrap();
        assert_eq!(canonical, fs::read(path(&format!("rfc8785/output/{name}"))).unwrap(), "{name}");
    }
    for case in read("rfc8785/numbers.json").as_array().unwrap() {
        let number = f64::from_bits(u64::from_str_radix(case["ieee754_hex"].as_str().unwrap(), 16).unwrap());
        let canonical = json::canonical(&number).ok().map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(canonical.as_deref(), case["expected"].as_str(), "{case}");
    }
}

#[test]
#[ignore = "needs RCTP_PUBLIC_VECTORS"]
fn rfc_6962_trees_have_their_roots() {
    let (vectors, mut tree) = (read("rfc6962/tree.json"), Tiles::new(0, Default::default()));
    let mut roots = vec![hex::encode(tree.root().unwrap().0)];
    for leaf in vectors["leaf_inputs_hex"].as_array().unwrap() {
        tree.push(Node::of_data(&hex::decode(leaf.as_str().unwrap()).unwrap())).unwrap();
        roots.push(hex::encode(tree.root().unwrap().0));
    }
    assert_eq!(vectors["root_by_size_hex"], Value::from(roots));
}

/// A hash that is not 32 bytes is refused as it is read.
fn hashes(case: &Value, size: &str, root: &str) -> Option<(Checkpoint, Vec<Node>)> {
    let proof = serde_json::from_value::<Option<_>>(case.get("proof")?.clone()).ok()?.unwrap_or_default();
    let (size, root) = (case.get(size)?.as_u64()?, case.get(root)?.as_str()?.parse().ok()?);
    Some((Checkpoint { origin: String::new(), size, root }, proof))
}

#[test]
#[ignore = "needs RCTP_PUBLIC_VECTORS"]
fn rfc_6962_proofs_get_their_verdicts() {
    let includes = |case: &Value| {
        let (tree, hashes) = hashes(case, "treeSize", "root")?;
        tree.check_inclusion(
            case["leafHash"].as_str()?.parse().ok()?,
            &Proof { index: case["leafIdx"].as_u64()?, hashes },
        )
        .ok()
    };
    let extends = |case: &Value| {
        // Between equal sizes the roots need only be equal, and the vectors try that with short ones.
        let mut case = case.clone();
        for root in ["root1", "root2"] {
            if case["size1"] == case["size2"] && case[root].as_str()?.parse::<Node>().is_err() {
                case[root] = Node::of_data(case[root].as_str()?.as_bytes()).to_string().into();
            }
        }
        let ((newer, proof), (older, _)) =
            (hashes(&case, "size2", "root2")?, hashes(&case, "size1", "root1")?);
        newer.check_extends(&older, &proof).ok()
    };
    for (file, check) in [("inclusion", &includes as &dyn Fn(&Value) -> _), ("consistency", &extends)] {
        let cases = read(&format!("rfc6962/{file}.json"));
        assert!(cases.as_array().unwrap().len() > 50);
        for case in cases.as_array().unwrap() {
            assert_eq!(check(case).is_none(), case["wantErr"], "{}", case["file"]);
        }
    }
}
