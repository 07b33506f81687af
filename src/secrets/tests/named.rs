use super::*;

/// Where people keep a credential. `«»` is its place.
#[rustfmt::skip]
const SHAPES: &[&str] = &[
    // Env files and shells.
    "DB_PASSWORD=«»", "API_KEY=«»", "JWT_SECRET=\"«»\"", "export GITHUB_TOKEN='«»'", "STRIPE_KEY=«» # live",
    "SECRET_KEY_BASE=«»", "API_KEY_WEATHER=«»", "db_password=«»", "PGPASSWORD=«» psql -h db",
    // YAML.
    "  password: «»", "      POSTGRES_PASSWORD: «»", "  - SMTP_PASS=«»", "apiKey: '«»'",
    "- name: DB_PASSWORD\n  value: «»",
    // JSON, TOML, INI and properties.
    r#"{"password":"«»","user":"app"}"#, r#"  "accessToken": "«»","#, r#"api_key = "«»""#, "secret = «»",
    "spring.datasource.password=«»", "mail.api.key: «»",
    // XML.
    "<password>«»</password>", r#"<add key="ApiKey" value="«»" />"#, r#"<user name="app" password="«»"/>"#,
    // Connection strings and queries.
    "Server=db;User Id=app;Password=«»;Encrypt=true", "host=db user=app password=«» dbname=app",
    "https://api.test/v1?api_key=«»&page=2", "jdbc:mysql://db/app?user=app&password=«»",
    // Flags and headers.
    "tool --password «» --verbose", "tool --api-key=«» run", r#"["--token", "«»"]"#, "curl -u app:«» https://api.test",
    "X-Api-Key: «»",
    // Code.
    r#"const apiKey = "«»";"#, r#"const TOKEN: &'static str = "«»";"#, "connect(user='app', password='«»')",
    r#"secret := "«»""#, "'password' => '«»',", r#"config["secret_key"] = "«»""#, "define('DB_PASSWORD', '«»');",
    r#"let secret = String::from("«»");"#,
];

/// `text` alone, in the listings and diffs that tools make of it, and as JSON inside the JSON of a message.
fn presentations(text: &str) -> [String; 8] {
    let each_line = |margin: &str| String::from_iter(text.lines().map(|line| format!("{margin}{line}\n")));
    let [numbered, arrowed, grepped, added, removed] = ["    12\t", "12→", "app/.env:12:", "+", "-"].map(each_line);
    let quoted = json!({ "text": format!("first\n{text}\nlast") }).to_string();
    [text.into(), format!("a\r\n{text}\r\n"), numbered, arrowed, grepped, added, removed, quoted]
}

/// Whether all of `value`, and nothing else, is masked in each presentation of `shape`.
fn masked_in(shape: &str, value: &str) -> impl Iterator<Item = bool> {
    presentations(shape).into_iter().map(move |text| {
        let (before, after) = text.split_once("«»").unwrap();
        let masked = redact_json(&DETECTOR, &escape(&format!("{before}{value}{after}")), None);
        let mask = masked.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
        mask.and_then(|mask| mask.strip_prefix(MARKER_PREFIX))
            .is_some_and(|kind| kind.find(']') == Some(kind.len() - 1))
    })
}

/// The share of `count` random values that are masked in every presentation of `shape`.
fn recall(shape: &str, alphabet: &str, length: usize, count: u64) -> f64 {
    let first = shape.bytes().map(u64::from).sum::<u64>() * count;
    let values = (first..first + count).map(|seed| fake_with(&format!("<{alphabet}:{length}>"), seed));
    values.filter(|value| masked_in(shape, value).all(|masked| masked)).count() as f64 / count as f64
}

#[test]
fn random_values_are_masked_in_every_shape() {
    for shape in SHAPES {
        let kinds = [("alnum", 12), ("hex", 16), ("letters", 20), ("url", 32), ("base64", 120)];
        let recall = kinds.map(|(alphabet, length)| recall(shape, alphabet, length, 12)).iter().sum::<f64>() / 5.0;
        assert!(recall >= 0.95, "{shape}: {recall}");
    }
}

#[test]
#[ignore = "prints the manual's table of recall, which takes long"]
fn recall_by_alphabet_and_length() {
    for alphabet in ["alnum", "hex", "base64", "url", "letters", "small", "symbols"] {
        // In a query, `&` ends a value.
        let shapes = SHAPES.iter().filter(|shape| alphabet != "symbols" || !shape.contains('?'));
        let cells = [12, 16, 24, 40].map(|length| {
            let shares = Vec::from_iter(shapes.clone().map(|shape| recall(shape, alphabet, length, 500) * 100.0));
            let worst = shares.iter().copied().fold(100.0, f64::min);
            format!("{:.1} ({worst:.1})", shares.iter().sum::<f64>() / shares.len() as f64)
        });
        println!("| {alphabet} | {} |", cells.join(" | "));
    }
}

#[test]
fn a_weak_password_is_masked_in_env_files_and_connection_strings() {
    for shape in [
        "DB_PASSWORD=«»",
        "export MYSQL_PWD=\"«»\"",
        "JWT_SECRET=«»",
        "spring.datasource.password=«»",
        "      POSTGRES_PASSWORD: «»",
        "      - MYSQL_ROOT_PASSWORD=«»",
        "docker run -e POSTGRES_PASSWORD=«» postgres",
        "PASSWORD: ${DB_PASSWORD:-«»}",
        "Server=db;Uid=app;Pwd=«»;",
        "Server=db; User Id=app; Password=«»",
        "Password=«»;Server=db",
        "host=db password=«»",
        "jdbc:postgresql://db/app?user=app&password=«»&ssl=true",
    ] {
        for value in ["hunter2", "postgres", "letmein", "Summer2024!", "P@ssw0rd", "123456", "correct-horse-battery"] {
            assert!(masked_in(shape, value).all(|masked| masked), "{value} in {shape}");
        }
    }
    assert_masks("named-secret", "SMTP_PASSWORD=\"«correct horse battery staple»\"");
    assert_masks("named-secret", "DB_PASSWORD=«Kennwört»\n");
}

#[test]
fn only_the_value_is_masked_in_rarer_shapes() {
    for shape in [
        "SECRET_KEY=«django-insecure-<alnum:4>&x!(<alnum:9>)%(<alnum:9>$(<alnum:20>»",
        "[log in](https://app.test/?token=«<alnum:20>»).",
        "<dsn>Server=db;Password=«hunter2»</dsn>",
        "Server=db;Password='«my own words»';Encrypt=true",
        "Server = db; Password = «hunter2»; Encrypt = true",
        "<password><![CDATA[«<alnum:20>»]]></password>",
        "<key>ApiKey</key>\n<string>«<alnum:20>»</string>",
        "char api_key[] = \"«<alnum:20>»\";",
        "stripeKey = '''«<alnum:20>»'''",
        "**API key:** `«<alnum:20>»`",
        "Your API key is «<alnum:20>».",
        "API_TOKEN=«abcdef1234567890abcdef»",
        "User{password=«<alnum:20>», id=7}",
        "SECRET_KEY = '«l1s45da^ml)x^x5h5*0@7d@3pb*x9*9_t%w_*egk+v5pztr33-»'",
        "DB_PASSWORD=«Summer(2024)x»",
        "Server=db;Uid=sa;Pwd=«{<alnum:20>}»;",
        "Cookie: theme=dark; sessionid=«<alnum:24>»",
        "Cookie: csrftoken=«<alnum:24>; a=b; sid=<hex:32>»; lang=en",
        "\"--api-key\",\r\n    \"«<alnum:20>»\"",
    ] {
        assert_masks("named-secret", shape);
    }
}

#[test]
fn a_password_that_a_person_made_up_is_masked_in_any_setting() {
    for shape in
        ["password: «»", r#"{"password": "«»"}"#, "db.password=«»", "<password>«»</password>", "x --password «»"]
    {
        for value in ["hunter2", "Summer2024!", "Tr0ub4dor&3"] {
            assert!(masked_in(shape, value).all(|masked| masked), "{value} in {shape}");
        }
    }
}

#[test]
fn references_expressions_types_and_placeholders_are_untouched() {
    #[rustfmt::skip]
    let texts = [
        "DB_PASSWORD=", "DB_PASSWORD=\nDB_HOST=localhost", "DB_PASSWORD=${POSTGRES_PASSWORD}", "DB_PASSWORD=$pass1",
        "TOKEN=$(cat /run/secrets/token)", "password: ${{ secrets.DB_PASSWORD }}", "password: \"{{ vault_pw2 }}\"",
        "PASSWORD=%DB_PASS%", "PASSWORD=${PASSWORD:?unset}", "API_KEY=op://vault/item/field", "PWD=/home/me/app",
        "PRIVATE_KEY=./certs/server.key", "DB_PASSWORD_FILE=/run/secrets/db", "password: !vault |",
        "API_KEY=your-api-key-here", "SECRET_KEY=changeme", "API_KEY=<your key>", "API_KEY=sk-...", "PASSWORD=********",
        "API_KEY=xxxxxxxxxxxxxxxx", "REDIS_PASSWORD=null", "ALLOW_EMPTY_PASSWORD=true", "DB_PASSWORD=password",
        "password = getpass()", "password = request.form[\"password\"]", "token = self.lexer.next_token()",
        "SECRET_KEY = os.environ.get(\"SECRET_KEY\")", "const token = await getAccessToken2FA();",
        "connect(user=user, password=password)", "    PASSWORD=secret_value,", "def sign(a, client_secret=None):", "apiKey: process.env.OPENAI_API_KEY,",
        "password: Option<String>,", "  API_KEY: string", "secret: Uint8Array", "let key = Key::from_sha256(digest);",
        "\"password\": \"Enter your password\"", "\"password\": \"Contraseña\"", "RESET_PASSWORD: 'reset_password',",
        "password: '^(?=.*[A-Z])(?=.*\\d).{8,}$'", "login(password=\"password123\")", "{pass:a,fail:c}=B(e,(e=>t(e)))",
        "max_tokens=4096", "MAX_TOKENS=100000", "EOS_TOKEN=<|endoftext|>", "CACHE_KEY=users", "SORT_KEY=created_at",
        "PASSWORD=input(\"Password\")", "sed s/DB_PASSWORD=.*/DB_PASSWORD=$NEW/", "STRIPE_SECRET_KEY=sk_test_",
        "PASS: tests/basic", "PASS=1234 FAIL=0", "FIRST_PASS=done", "url = f\"?api_key={key}&password={pw}\"",
        "this.apiKey=null,this.endpoint=\"\"", "echo 'API_KEY=\"' . $key . '\"';", "thirdai_key=\"your-thirdai-key\",",
        "Pass the token to the server; the key is optional.", "SERVER_AUTH = '1.3.6.1.5.5.7.3.1'",
    ];
    for text in texts.into_iter().flat_map(presentations) {
        assert_untouched(&text);
    }
}

#[test]
fn random_values_that_open_nothing_are_untouched() {
    #[rustfmt::skip]
    let texts = [
        r#"{"nextPageToken": "<alnum:40>"}"#, "?page_token=<alnum:40>", "NextToken: <base64:60>", "csrf_token=<hex:32>",
        r#"<li key="<hex:24>">"#, "idempotency_key: <hex:32>", "PublicKeyToken=<hex:16>", "API_KEY_ID=<alnum:20>",
        "public_key = \"<base64:44>\"", "STRIPE_KEY=pk_live_<alnum:24>", "token_hash: <hex:64>", "monkey=<alnum:20>",
        "the key <hex:16> is not trusted", r#"{"threadKey": "<alnum:20>"}"#, "* feature/auth <hex:40> Fix it",
        "PWD=/tmp/tmp.<alnum:20>", "Sec-WebSocket-Key: <base64:22>==", "graph/badge.svg?token=<alnum:10>",
        "Authorization: AWS4-HMAC-SHA256 SignedHeaders=host", "Set-Cookie: proxycookie=weirdo",
        "users?$skiptoken=<alnum:40>&$top=5", r#"{"nextForwardToken": "f/<alnum:40>"}"#, "prevToken: <alnum:20>",
    ];
    texts.into_iter().for_each(assert_untouched);
}

#[test]
fn a_member_is_judged_by_its_key() {
    let (random, mask) = (fake("<alnum:20>"), "[REDACTED:named-secret]");
    for (key, value) in [("password", "hunter2"), ("x-api-key", &random), ("STRIPE_KEY", &random), ("token", &random)] {
        assert_eq!(redact_json(&DETECTOR, value, Some(key)), mask, "{key}");
    }
    for (key, value) in [("password", "Your password"), ("key", &random), ("pageToken", &random), ("token", "USDC")] {
        assert_eq!(redact_json(&DETECTOR, value, Some(key)), value, "{key}");
    }
}

#[test]
fn a_known_kind_keeps_its_name_and_its_exemption() {
    assert_masks("github-token", "GITHUB_TOKEN=«ghp_<alnum:36>»");
    let detector = Detector::new(&[("badge", "EMP-[0-9]{6}")], &[]).unwrap();
    let exempt = detector.exempting(&["github-token", "auth-token", "badge"].map(String::from)).unwrap();
    let text = fake("GITHUB_TOKEN=ghp_<alnum:36>\nAUTH_TOKEN=<hex:32>\nPASSWORD=EMP-927461\nDB_PASSWORD=hunter2");
    assert_eq!(Vec::from_iter(detector.find(&text, &exempt).into_iter().map(|found| &text[found.range])), ["hunter2"]);
}

#[test]
fn what_is_public_by_design_is_untouched() {
    let link = "https://bucket.test/a.png?X-Amz-Credential=ASIA<base32:16>%2F20270104%2Fus-east-1%2Fs3%2Faws4_request\
                &X-Amz-Security-Token=<alnum:40>%2B<alnum:90>&X-Amz-Signature=<hex:64>";
    for text in [
        link,
        &link.replace('&', "&amp;"),
        &link.replace('&', "\\u0026"),
        "https://bucket.test/a?AWSAccessKeyId=AKIA<base32:16>&Expires=1&Signature=<alnum:27>%3D",
        concat!("AWS_ACCESS_KEY_ID=AKIA", "IOSFODNN7EXAMPLE"),
        concat!("token = 'eyJ<url:33>", ".eyJzdWIiOiIxMjM0NTY3ODkwIi<url:48>.<url:43>'"),
        &format!("GITHUB_TOKEN=ghp_{}", "x".repeat(36)),
    ] {
        assert_untouched(text);
    }
    assert_masks("aws-access-key-id", "AWSAccessKeyId=«AKIA<base32:16>»\n");
}
