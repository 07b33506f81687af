//! `serve` checks the headers of a request to a child, as an HTTP server would.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::guards::{Serve, first, send};
use super::servers::{Children, Peer};
use super::{STATELESS_ERA, answer, call, echo, notification, request, stateless};

const FUTURE: &str = "2099-01-01";
const VERSION: &str = "mcp-protocol-version";
const REGION: &str = "mcp-param-region";

fn call_in(region: impl Into<Value>) -> Value {
    stateless(call(1, json!({ "place": { "region": region.into() } })))
}

fn in_version(mut message: Value, version: &str) -> Value {
    message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = version.into();
    message
}

async fn assert_refused(request: RequestBuilder, code: i32) -> Value {
    let response = send(request).await;
    let status = response.status().as_u16();
    let answer = first(response).await;
    assert_eq!((status, &answer["error"]["code"]), (400, &json!(code)), "{answer}");
    answer["error"].clone()
}

/// Gives the arguments of the next call that the child hears, which shows too that no refused call came before it.
async fn run(request: RequestBuilder, child: impl AsyncFnOnce() -> Peer) -> (Value, Peer) {
    let response = tokio::spawn(send(request));
    let mut child = child().await;
    let heard = child.next().await;
    child.send(echo(&heard));
    assert!(first(response.await.unwrap()).await["result"].is_object());
    (heard["params"]["arguments"].clone(), child)
}

#[tokio::test]
async fn a_mirror_must_say_what_its_argument_says() {
    // With the guard off, nobody has listed the tools before the call.
    for settings in ["", "enabled = false\n"] {
        let mut children = Children::new().await;
        let serve = Serve::start(format!("{settings}{}", children.config())).await;
        let post = |message: Value, mirrors: &[&str]| {
            mirrors.iter().fold(serve.client.message(message), |request, mirror| request.header(REGION, *mirror))
        };
        for mirrors in [&["eu"][..], &[], &["us", "eu"], &["=?base64?!?="], &["[REDACTED:field]"]] {
            assert_refused(post(call_in("us"), mirrors), -32020).await;
        }
        assert_refused(post(stateless(call(1, json!({}))), &["eu"]), -32020).await;
        assert_refused(post(call_in(9007199254740993_u64), &["9007199254740992"]), -32020).await;

        let mut child = children.next().await;
        for (region, mirrors) in
            [(json!("zürich"), &["=?base64?esO8cmljaA==?="][..]), (json!(42.0), &["42"]), (json!(null), &[])]
        {
            let heard;
            (heard, child) = run(post(call_in(region.clone()), mirrors), async || child).await;
            assert_eq!(heard["place"]["region"], region);
        }
    }
}

#[tokio::test]
async fn a_call_whose_mirrored_field_a_rule_masks_still_runs() {
    for field in ["region", "place"] {
        let mut children = Children::new().await;
        let rule = format!("[[rules]]\nid = 'mask'\ndecision = 'allow_with_transform'\nredact = ['{field}']\n");
        let serve = Serve::start(format!("defaults.decision = 'allow'\n{}{rule}", children.config())).await;
        let request = serve.client.message(call_in("us")).header(REGION, "us");
        let (heard, _) = run(request, async || children.next().await).await;
        assert!(heard.to_string().contains("[REDACTED:field]"), "{heard}");
    }
}

#[tokio::test]
async fn a_stateless_request_needs_its_headers_and_a_version_that_is_known() {
    let mut children = Children::new().await;
    let serve = Serve::start(children.config()).await;
    let (client, refused) = (&serve.client, stateless(call(1, json!({ "refused": true }))));
    let (version, method, name) = ((VERSION, STATELESS_ERA), ("mcp-method", "tools/call"), ("mcp-name", "work"));
    for headers in
        [&[][..], &[method, name], &[version, name], &[version, method], &[(VERSION, "2025-11-25"), method, name]]
    {
        let request = client.request(Method::POST).header("content-type", "application/json").body(refused.to_string());
        assert_refused(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)), -32020)
            .await;
    }
    assert_refused(client.message(call(1, json!({}))).header(VERSION, STATELESS_ERA), -32602).await;
    let error = assert_refused(client.message(in_version(refused, FUTURE)), -32022).await;
    assert_eq!(error["data"], json!({ "requested": FUTURE, "supported": [STATELESS_ERA] }));

    let cancellation = notification("notifications/cancelled", json!({ "requestId": 9 }));
    assert_eq!(send(client.message(cancellation).header(VERSION, STATELESS_ERA)).await.status(), 202);
    let (heard, _) = run(client.message(stateless(call(1, json!({})))), async || children.next().await).await;
    assert_eq!(heard, json!({}));
}

#[tokio::test]
async fn a_version_that_the_child_offers_in_discovery_is_known() {
    let mut children = Children::new().await;
    let serve = Serve::start(children.config()).await;
    let discovered = serve.client.post(in_version(stateless(request(1, "server/discover", json!({}))), FUTURE));
    let mut child = children.next().await;
    let heard = child.next().await;
    child.send(answer(&heard, json!({ "supportedVersions": [FUTURE] })));
    assert_eq!(discovered.await.unwrap().status(), 200);
    run(serve.client.message(in_version(stateless(call(2, json!({}))), FUTURE)), async || child).await;
}

#[tokio::test]
async fn in_a_session_a_version_is_known_if_it_is_published_or_the_child_agreed_to_it() {
    let mut children = Children::new().await;
    let serve = Serve::start(children.config()).await;
    let client = serve.client.begin_session_in(FUTURE).await;
    let mut child = children.next().await;
    child.greeted().await;
    for request in [client.message(call(1, json!({ "refused": true }))), client.request(Method::DELETE)] {
        assert_refused(request.header(VERSION, "1999-01-01"), -32022).await;
    }
    for version in [FUTURE, "2025-03-26"] {
        let heard;
        (heard, child) = run(client.message(call(2, json!({}))).header(VERSION, version), async || child).await;
        assert_eq!(heard, json!({}));
    }
}
