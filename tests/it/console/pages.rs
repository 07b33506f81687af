//! What the pages show.

use super::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'\u{1b}[2J\u{202e}\u{e0041}";

#[tokio::test]
async fn text_from_agents_and_tools_is_inert_on_every_page() {
    let scene = Scene::new().await;
    let Scene { rig, ana, .. } = &scene;
    let mut described = read_only_tool("read");
    described["description"] = json!(HOSTILE);
    rig.agent("a").call(HOSTILE, json!({})).await;
    let held = rig.agent("a").call("drop", json!({ HOSTILE: [HOSTILE] })).await;
    rig.server.set_tools([described, tool("drop"), tool(HOSTILE)]);
    rig.agent("a").tools().await;

    let name = percent_encoding::utf8_percent_encode(HOSTILE, percent_encoding::NON_ALPHANUMERIC);
    let call = held.decision()["call"].as_str().unwrap();
    let paths = format!(
        "/calls /calls?tool={name} /calls/{call} /approvals /approvals/{} /tools /tools/read /tools/default:{name} \
         /review /events /policy",
        held.ticket()
    );
    for path in paths.split(' ') {
        let page = get(ana, path).await.text;
        assert!(page.contains("&#60;img src=x") && page.contains(r"\u{202e}") && page.contains(r"\u{1b}"), "{path}");
    }
    for path in paths.split(' ').map(Into::into).chain(scene.pages()) {
        let (page, json) = (get(ana, &path).await.text, get(ana, &format!("/api{path}")).await.text);
        assert!(
            !page.contains("<img src=x") && !(page + &json).contains(['\u{1b}', '\u{202e}', '\u{e0041}']),
            "{path}"
        );
    }
}

#[tokio::test]
async fn long_arguments_can_be_approved_only_where_all_of_them_show() {
    let Scene { rig, ana, .. } = Scene::new().await;
    let held = rig.agent("a").call("drop", json!({ "note": "so ".repeat(100_000) + "THE-END" })).await;
    let approve = format!("{}/approve", held.ticket());
    let list = get(&ana, "/approvals").await.text;
    assert!(list.contains("only the start of 300,018 bytes") && !list.contains(&approve));
    let own_page = get(&ana, &format!("/approvals/{}", held.ticket())).await.text;
    assert!(own_page.contains("THE-END") && own_page.contains(&approve));
}

#[tokio::test]
async fn an_approver_sees_what_that_caller_did_before_and_nobody_elses_calls() {
    let Scene { rig, ana, call, .. } = Scene::new().await;
    rig.agent("reader").call("read", json!({})).await;
    rig.clock.advance(1);
    let held = rig.agent("a").call("drop", json!({})).await;
    let page = get(&ana, &format!("/approvals/{}", held.ticket())).await.text;
    let others = rig.records().await.remove(2);
    assert_eq!(others.agent.as_deref(), Some("reader"));
    assert!(page.contains(&format!("calls/{call}")) && !page.contains(&others.id.to_string()));
}

#[tokio::test]
async fn an_open_page_is_sent_again_only_after_a_change_in_any_process() {
    let Scene { rig, ana, .. } = Scene::new().await;
    let version = get(&ana, "/calls").await.headers["etag"].to_str().unwrap().to_owned();
    let open_page = ana.header("if-none-match", &version);
    assert_eq!(get(&open_page, "/calls").await.status, 304);
    rig.another().await.agent("reader").call("read", json!({ "from": "elsewhere" })).await;
    assert!(get(&open_page, "/calls").await.text.contains("elsewhere"));
}

#[tokio::test]
async fn a_policy_that_is_not_the_files_needs_attention() {
    let Scene { rig, ana, .. } = Scene::new().await;
    let cut = &CONFIG[..CONFIG.find("approval").unwrap()];
    for (text, said) in [(cut, "approval is removed"), ("dney = 1", "is invalid")] {
        rig.write_in_place(text).await;
        assert!(get(&ana, "/overview").await.text.contains("1 guard</b> whose policy"));
        assert!(get(&ana, "/policy").await.text.contains(said));
    }
    rig.write_in_place(CONFIG).await;
    assert!(!get(&ana, "/overview").await.text.contains("whose policy"));
}
