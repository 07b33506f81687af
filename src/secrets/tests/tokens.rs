use super::*;
use crate::secrets::{families::FAMILIES, landmarks};

/// Common tokens, and those of an odd form, as their providers issue them.
pub(super) const SHAPES: &[(&str, &str)] = &[
    ("age-key", "AGE-SECRET-KEY-1<base32:58>"),
    ("anthropic-key", "sk-ant-api03-<url:93>AA"),
    ("anthropic-key", "sk-ant-admin01-<url:93>AA"),
    ("atlassian-token", "ATATT3<url:177>=<hex:8>"),
    ("aws-access-key-id", "AKIA<base32:16>"),
    ("aws-access-key-id", "ACCA<base32:16>"),
    ("aws-bedrock-key", "ABSK<base64:127>="),
    ("aws-bedrock-key", "bedrock-api-key-<base64:200>"),
    ("azure-client-secret", "<alnum:3>8Q~<url:20>.<url:5>~<url:7>"),
    ("cloudflare-token", "cfut_<alnum:40><hex:8>"),
    ("databricks-token", "dapi<hex:32>"),
    ("databricks-token", "dapi<hex:32>-2"),
    ("datastax-token", "AstraCS:<letters:24>:<hex:64>"),
    ("digitalocean-token", "dop_v1_<hex:64>"),
    ("docker-token", "dckr_pat_<url:27>"),
    ("doppler-token", "dp.pt.<alnum:43>"),
    ("figma-token", "figd_<url:40>"),
    ("github-token", "ghp_<alnum:36>"),
    ("github-token", "ghs_<alnum:36>"),
    ("github-token", "github_pat_<alnum:22>_<alnum:59>"),
    ("gitlab-token", "glpat-<url:20>"),
    ("gitlab-token", "glrt-<url:27>.01.<hex:9>"),
    ("google-api-key", "AIza<url:35>"),
    ("google-api-key", "AQ.Ab8RN6<url:44>"),
    ("google-oauth-token", "ya29.<url:160>"),
    ("grafana-token", "glsa_<alnum:32>_<hex:8>"),
    ("grafana-token", "glc_<base64:90>=="),
    ("groq-key", "gsk_<alnum:52>"),
    ("huggingface-token", "hf_<letters:34>"),
    ("jwt", "eyJ<url:33>.eyJ<url:70>.<url:43>"),
    ("langsmith-key", "lsv2_pt_<hex:32>_<hex:10>"),
    ("linear-key", "lin_api_<alnum:40>"),
    ("mcp-guard-token", "mcpg_<alnum:40><hex:8>"),
    ("neon-key", "napi_<alnum:64>"),
    ("notion-token", "ntn_<digits:11><alnum:35>"),
    ("npm-token", "npm_<alnum:36>"),
    ("oauth-client-secret", "GOCSPX-<url:28>"),
    ("onepassword-token", "ops_eyJ<base64:250>"),
    ("openai-key", "sk-proj-<url:74>T3BlbkFJ<url:74>"),
    ("openai-key", "sk-<alnum:20>T3BlbkFJ<alnum:20>"),
    ("openrouter-key", "sk-or-v1-<hex:64>"),
    ("perplexity-key", "pplx-<alnum:48>"),
    ("pinecone-key", "pcsk_<alnum:5>_<alnum:63>"),
    ("postman-key", "PMAK-<hex:24>-<hex:34>"),
    ("private-key", "LS0tLS1CRUdJTiBSU0EgUFJJVkFU<base64:300>"),
    ("pypi-token", "pypi-AgEIcHlwaS5vcmc<url:150>"),
    ("replicate-token", "r8_<alnum:37>"),
    ("sendgrid-key", "SG.<url:22>.<url:43>"),
    ("sentry-token", "sntryu_<hex:64>"),
    ("sentry-token", "sntrys_eyJ<base64:130>=_<base64:43>"),
    ("shopify-token", "shpat_<hex:32>"),
    ("slack-token", "xoxb-<digits:12>-<digits:13>-<alnum:24>"),
    ("slack-token", "xapp-1-A<base32:10>-<digits:13>-<hex:64>"),
    ("stripe-key", "sk_live_<alnum:24>"),
    ("stripe-key", "rk_test_<alnum:10>"),
    ("supabase-key", "sbp_<hex:40>"),
    ("supabase-key", "sb_secret_<url:31>"),
    ("tailscale-key", "tskey-auth-<alnum:12>-<alnum:32>"),
    ("telegram-token", "<digits:10>:AAF<url:32>"),
    ("terraform-token", "<alnum:14>.atlasv1.<alnum:67>"),
    ("twilio-key", "SK<hex:32>"),
    ("vault-token", "hvs.<url:95>"),
    ("vercel-token", "vcp_<url:56>"),
    ("xai-key", "xai-<alnum:80>"),
];

#[test]
fn a_token_is_masked_whole_wherever_it_stands() {
    let places = [
        ("", ""),
        ("export KEY=", "\n"),
        ("line\n", "\tnext"),
        ("{\"key\":\"", "\"}"),
        (r#"{"log":"line\n"#, r#"\nline"}"#),
        ("The key is ", ". Keep it."),
        ("https://api.test/v1?key=", "&page=2"),
        ("100%\n", ""),
        ("q=key%3D", "%26page"),
        ("\x1b[1;32m", "\x1b[0m"),
        ("密钥是", "。"),
    ];
    for (kind, shape) in SHAPES {
        for (before, after) in places {
            assert_masks(kind, &format!("{before}«{shape}»{after}"));
        }
    }
}

#[test]
fn every_prefix_is_found_at_its_least_length_and_every_offset() {
    for family in FAMILIES {
        let characters = ["7", "B", "c"].into_iter().filter(|c| (family.alphabet)(c.as_bytes()[0]));
        let body: String = characters.cycle().take(family.length).collect();
        for prefix in family.prefixes {
            let token = match family.form {
                families::Form::Open | families::Form::Exact => format!("{prefix}{body}"),
                families::Form::Infix(lead) => format!("{}{prefix}{body}", "7".repeat(lead)),
                families::Form::Claims => format!("eyJ{body}{prefix}{body}.{body}"),
                families::Form::AfterId => format!("77777{prefix}{body}"),
                families::Form::Webhook(paths) => format!("{prefix}{}{body}", paths[0]),
            };
            for offset in 0..64 + landmarks::RUN {
                let found = DETECTOR.find(&format!("{}{token}", " ".repeat(offset)), &Exemptions::NONE);
                let ends: Vec<_> = found.iter().map(|finding| (finding.kind, finding.range.end)).collect();
                assert_eq!(ends, [(family.kind.name(), offset + token.len())], "{token} at {offset}");
            }
        }
    }
}

#[test]
fn a_webhook_keeps_its_host() {
    assert_masks("slack-webhook", "https://hooks.slack.com/services/«T<base32:8>/B<base32:10>/<alnum:24>» is it");
    assert_masks("slack-webhook", r"https:\/\/hooks.slack.com\/triggers\/«T<base32:8>\/<digits:13>\/<hex:32>»");
}

#[test]
fn an_unsigned_jwt_is_masked() {
    assert_masks("jwt", "«eyJ<url:16>.eyJ<url:40>.» ");
}

#[test]
fn an_aws_secret_is_known_by_the_id_before_it() {
    assert_becomes(
        &fake("deploy,AKIA<base32:16>,<base64:40>\n"),
        "deploy,[REDACTED:aws-access-key-id],[REDACTED:aws-secret-key]\n",
    );
}

#[test]
fn ordinary_content_is_untouched() {
    for text in [
        "<hex:8>-<hex:4>-4<hex:3>-a<hex:3>-<hex:12>",
        "commit <hex:40>",
        "sha256:<hex:64>",
        "\"integrity\": \"sha512-<base64:86>==\"",
        "data:image/png;base64,<base64:100000>",
        r#"{"tabId":"tab-2027-01-02-a1b2c3-d4e5f6-g7h8i9"}"#,
        "pk_live_<alnum:24> cus_<alnum:14> toolu_<alnum:24>",
        "ssh-ed25519 AAAA<base64:64> me@host.test",
        "task-<hex:40> disk_test_<alnum:12> TASK<hex:32>",
        "npm_config_registry hf_hub_download sk-learn ghp_<alnum:12>",
        "ASIAPACIFICREGIONALOFFICE",
        "prf_ComputeMasterSecretForSession lip_syncAnimationController",
        "<base64:60>+EAAC<alnum:100>/<base64:20>",
        "sk-ant-your-api-key-goes-here-and-nowhere-else",
        "the.eyes_of_the_world_are.watching_all_of_it",
    ] {
        assert_untouched(text);
    }
}
