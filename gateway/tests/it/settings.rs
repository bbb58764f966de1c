//! The settings file, as people write it and get it wrong.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use rctp_gateway::config::{Config, Source, settings};

use crate::{harness::rctp, neighbours::run};

const SECRET: &str = "a-secret-that-no-message-may-quote-0123456789";

fn init() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let name = "Al's \"Café\" \\ Co";
    assert!(
        run(rctp().arg("init").arg(dir.path()).args(["--name", name, "--public-url", "https://a.example/"]))
            .0
    );
    assert_eq!(load(dir.path(), &|text| text, &[]).unwrap().sellers.marketplace_name, name);
    dir
}

fn load(dir: &Path, change: &dyn Fn(String) -> String, variables: &[(&str, &str)]) -> Result<Config, String> {
    fs::write(dir.join("mine.toml"), change(fs::read_to_string(dir.join("rctp.toml")).unwrap())).unwrap();
    let variables = [("RCTP_DATABASE_URL", "postgres://localhost/rctp")].iter().chain(variables);
    let source = Source::read(&dir.join("mine.toml"))
        .and_then(|source| source.with_environment(variables.map(|(a, b)| (a.to_string(), b.to_string()))));
    source.and_then(Source::check).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_mistake_gives_the_file_the_line_and_the_mend() {
    let dir = init();
    let secret = format!("'{SECRET}'");
    for (from, to, expected) in [
        ("keys_file", "key_file", "line 7: key_file is not a setting. Did you mean keys_file,"),
        ("[sellers]", "[seller]", "line 35: seller is not a setting. Here it must be one of"),
        (
            "[admin]",
            "[admin]\nh2c = true",
            "line 21: admin.h2c is not a setting. Did you mean h2c, above the first",
        ),
        ("listen = ", "listen =\u{a0}", "line 6: it has a no-break space"),
        ("\"keys.json\"", "“keys.json”", "line 7: it has curly quotes"),
        ("\"keys.json\"", r#""C:\keys.json""#, "A backslash needs 'single quotes'"),
        ("127.0.0.1:8080", "localhost", "line 6: listen must be an IP address and a port"),
        ("https://a.example", "a.example", "line 5: public_url must be a whole URL"),
        ("https://a.example", "https://192.0.2.1", "line 5: public_url needs a host name"),
        ("https://a.example", "http://a.example", "line 5: public_url must use https"),
        ("[upstream]", &format!("redis = {secret}\n[upstream]"), "line 14: redis must be a table"),
        (
            "[upstream]",
            &format!("[upstream]\ntimeout_seconds = {secret}"),
            "line 15: upstream.timeout_seconds must be a whole number",
        ),
        (
            "[upstream]",
            "[upstream]\ntimeout_seconds = 0",
            "line 15: upstream.timeout_seconds must be from 1 to 240",
        ),
        (
            "[upstream]",
            "[proxy]\nmode = 'watch'\n[upstream]",
            "line 15: proxy.mode must be `enforce` or `observe`",
        ),
        (r#"["read"]"#, "['raed']", "line 27: admin.tokens.read.scopes[0] must be one of `read`, `sales`,"),
        (r#"["read"]"#, "[]", "line 27: admin.tokens.read.scopes needs at least one of read, sales,"),
        (r#"["read"]"#, "'read'", "line 27: admin.tokens.read.scopes must be a list"),
        (r#"["read"]"#, "['read', 'sign_in']", "line 27: admin.tokens.read.scopes combines sign_in with"),
        (r#", scopes = ["read"]"#, "", "line 27: admin.tokens.read.scopes needs at least one of"),
        (r#"scopes = ["read"]"#, "scope = ['read']", "line 27: admin.tokens.read.scope is not a setting"),
        (r#"secret = { file = "secrets/read-token" },"#, "", "line 27: admin.tokens.read has no secret"),
        ("read = {", "read = 7 #", "line 27: admin.tokens.read must be a string, or a table with secret and"),
        ("secrets/sign-in-token", "secrets/admin-token", "admin.tokens.sign_in is the same as admin.token"),
        ("secrets/admin-token", "nowhere", "line 22: admin.token: cannot read"),
        (
            "secrets/admin-token",
            "secrets/upstream-secret",
            "line 22: admin.token is the same as upstream.secret",
        ),
    ] {
        let message = load(dir.path(), &|text| text.replacen(from, to, 1), &[]).err().unwrap();
        assert!(
            message.contains("mine.toml, line ") && message.contains(expected) && !message.contains(SECRET),
            "{message}"
        );
    }
}

#[test]
fn unsafe_settings_are_refused_until_the_link_is_named() {
    let dir = init();
    let (public, balancer) = (("RCTP_LISTEN", "0.0.0.0:8080"), ("RCTP_TRUSTED_PROXIES", "['10.0.0.0/8']"));
    let plain = ("RCTP_ALLOW_PLAIN_TEXT", "['listen', 'admin', 'upstream', 'database', 'redis']");
    let database = format!("postgres://rctp:{SECRET}@db.example/rctp?sslmode=require");
    for link in [
        public,
        ("RCTP_ADMIN_LISTEN", "[::]:8081"),
        ("RCTP_UPSTREAM_URL", "http://shop.example"),
        ("RCTP_ADMIN_WEBHOOK_URL", "http://shop.example/hook"),
        ("RCTP_DATABASE_URL", &database),
        ("RCTP_REDIS_URL", "redis://redis.example"),
    ] {
        let message = load(dir.path(), &|text| text, &[link, balancer]).err().unwrap();
        assert!(
            message.starts_with(link.0) && message.contains("allow_plain_text") && !message.contains(SECRET),
            "{message}"
        );
        assert_eq!(load(dir.path(), &|text| text, &[link, balancer, plain]).err(), None);
    }
    for (variables, expected) in [
        (&[public, plain][..], "trusted_proxies must name the load balancer"),
        (&[public, plain, balancer, ("RCTP_PUBLIC_URL", "http://localhost")], "public_url is on localhost"),
        (&[("RCTP_UPSTREAM_ADDRESSES", "['shop.example:80']")], "allow_plain_text"),
        (&[("RCTP_TRUSTED_PROXIES", "['0.0.0.0/0']")], "every address"),
        (&[("RCTP_PROXY_PUBLIC_PATHS", "['/']")], "verify nothing"),
        (&[("RCTP_ADMIN_TOKEN", "short")], "RCTP_ADMIN_TOKEN: admin.token needs at least 32"),
        (&[("RCTP_PROXY_MOED", "observe")], "Did you mean RCTP_PROXY_MODE?"),
        (&[("RCTP_DATABASE_URL_FILE", "x")], "but not both"),
    ] {
        let message = load(dir.path(), &|text| text, variables).err().unwrap();
        assert!(message.contains(expected), "{message}");
    }

    let check = || {
        run(rctp()
            .args(["check", "--offline"])
            .current_dir(dir.path())
            .env("RCTP_DATABASE_URL", "postgres://localhost/rctp"))
    };
    assert!(check().0);
    fs::set_permissions(dir.path().join("keys.json"), fs::Permissions::from_mode(0o644)).unwrap();
    assert!(matches!(check(), (false, printed) if printed.contains("chmod o=")));
    assert!(
        matches!(run(rctp().arg("init").arg(dir.path())), (false, printed) if printed.contains("nothing was written"))
    );
}

#[test]
fn files_as_windows_and_people_save_them_load_the_same() {
    let dir = init();
    let set = include_str!("../../../profiles/term-sets/goods.small.1.toml")
        .replace("goods.small/1", "example.toys/1");
    fs::create_dir(dir.path().join("sets")).unwrap();
    let (sets, token) = (dir.path().join("sets"), dir.path().join("token"));
    let variables = [
        ("RCTP_TERM_SETS_DIR", sets.to_str().unwrap()),
        ("RCTP_ADMIN_TOKEN_FILE", token.to_str().unwrap()),
        ("RCTP_RATE_LIMIT_PER_OPERATOR", " 7 "),
        ("RCTP_SELLERS_MARKETPLACE_NAME", "24"),
        ("RCTP_SERVICE_HOST", "set by Kubernetes"),
    ];
    let loaded = |save: &dyn Fn(String) -> String| {
        fs::write(sets.join("toys.TOML"), save(set.clone())).unwrap();
        fs::write(&token, save(format!("{SECRET}\n"))).unwrap();
        let config = load(dir.path(), save, &variables)?;
        let rules = config.rules().map_err(|error| format!("{error:#}"))?;
        let rate = config.rate_limit.per_operator;
        Ok::<_, String>(format!(
            "{} {} {rate} {} {:?} {rules:?}",
            config.admin.token.unwrap(),
            config.sellers.marketplace_name,
            config.listen,
            config.keys_file
        ))
    };
    let clean = loaded(&|text| text).unwrap();
    assert!(clean.starts_with(&format!("{SECRET} 24 7 ")) && clean.contains("example.toys/1"));
    assert_eq!(loaded(&|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), clean);
    assert_eq!(loaded(&|text| text.replace('\n', " \t\n  ").replace(" = ", "\t=  ")).unwrap(), clean);
    let pad = |text: String| text.replace(" = \"", " = \" ").replace("\"\n", " \"\n");
    assert_eq!(loaded(&|text| if text.contains("toys") { text } else { pad(text) }).unwrap(), clean);
    assert!(loaded(&pad).unwrap_err().contains("unknown variant ` listed `"));
    let odd_space = loaded(&|text| text.replace("name = \"floor", "name\u{a0}= \"floor")).unwrap_err();
    assert!(odd_space.contains("toys.TOML, line 5: it has a no-break space"), "{odd_space}");
    let utf16 = loaded(&|text| text.chars().flat_map(|letter| [letter, '\0']).collect()).unwrap_err();
    assert!(utf16.contains("save it as UTF-8"), "{utf16}");
}

#[test]
fn settings_without_scopes_load_and_check_reports_the_missing_sign_in_token() {
    let directory = init();
    let path = directory.path().join("rctp.toml");
    let template = fs::read_to_string(&path).unwrap();
    let lines = template.lines().filter(|line| !line.contains("scopes") && *line != "[admin.tokens]");
    let unscoped: String = lines.map(|line| format!("{line}\n")).collect();
    let run_check = |settings: &str, variables: &[(&str, &str)]| {
        fs::write(&path, settings).unwrap();
        run(rctp()
            .args(["check", "--offline"])
            .current_dir(directory.path())
            .env("RCTP_DATABASE_URL", "postgres://localhost/rctp")
            .envs(variables.iter().copied()))
    };

    let inline_table = format!("{{ shop = '{SECRET}' }}");
    fs::write(directory.path().join("tokens"), &inline_table).unwrap();
    for (extra_settings, variables) in [
        ("", &[][..]),
        (&format!("[admin.tokens]\nshop = '{SECRET}'"), &[]),
        ("[admin.tokens]\nshop = { file = 'secrets/read-token' }", &[]),
        ("", &[("RCTP_ADMIN_TOKENS", &*inline_table)]),
        ("", &[("RCTP_ADMIN_TOKENS_FILE", "tokens")]),
    ] {
        let (passed, output) = run_check(&format!("{unscoped}{extra_settings}"), variables);
        assert!(!passed && output.contains("ok      files"), "{output}");
        assert!(output.contains("FAILED  sign-in: sellers.sign_in_url is set, but no admin"), "{output}");
    }

    let sign_in_table = format!("{{ page = {{ secret = '{SECRET}', scopes = ['sign_in'] }} }}");
    let (passed, output) = run_check(&unscoped, &[("RCTP_ADMIN_TOKENS", &sign_in_table)]);
    assert!(passed && output.contains("with admin.tokens.page"), "{output}");
    let (passed, output) = run_check(&template.replace("\ntoken = {", "\n#"), &[]);
    assert!(passed, "admin.token is optional: {output}");
    let (passed, output) = run_check(&unscoped.replace("\ntoken = {", "\n#"), &[]);
    assert!(!passed && output.contains("admin.token is missing"), "{output}");
}

#[test]
fn the_manual_has_every_setting() {
    let manual = include_str!("../../../docs/configuration.md");
    assert!(settings().len() > 50);
    for (name, _) in settings() {
        let (table, key) = name.rsplit_once('.').unwrap_or(("", &name));
        let row = manual.lines().find(|row| {
            row.contains(&format!("`{name}`"))
                || (row.contains(&format!("`{table}.")) && row.contains(&format!("`.{key}`")))
        });
        assert!(row.is_some(), "{name}");
    }
}
