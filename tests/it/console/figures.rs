//! A figure or a filter stands for exactly the calls that it says.

use super::*;

#[tokio::test]
async fn a_figure_in_the_legend_leads_to_the_calls_that_it_counts() {
    let Scene { rig, ana, .. } = Scene::new().await;
    rig.agent("reader").call("drop", json!({})).await;
    rig.clock.advance(2 * 3600);
    rig.agent("reader").call("drop", json!({})).await;
    let page = get(&ana, "/overview?range=hour").await.text.replace("&amp;", "&").replace("&#38;", "&");
    for start in ["calls?status=denied", "calls?agent=reader", "calls?server=default&tool=drop"] {
        let link = page[page.find(start).unwrap()..].split('"').next().unwrap();
        assert_eq!(get(&ana, &format!("/api/{link}")).await.message["calls"].as_array().unwrap().len(), 1, "{link}");
    }
}

#[tokio::test]
async fn today_starts_when_the_operators_day_does() {
    let Scene { rig, ana, .. } = Scene::new().await;
    rig.clock.advance(60);
    let midnight = jiff::Timestamp::try_from(rig.clock.now()).unwrap();
    rig.agent("reader").call("read", json!({})).await;
    rig.clock.advance(24 * 3600 - 1);
    rig.agent("reader").call("read", json!({})).await;
    let page = get(&ana, &format!("/api/calls?period=today&period_start={midnight}")).await.message;
    let agents = page["calls"].as_array().unwrap().iter().map(|call| &call["agent"]);
    assert_eq!(Vec::from_iter(agents), ["reader", "reader"]);
}

#[tokio::test]
async fn a_tool_leaves_review_only_while_the_caller_who_was_shown_it_is_not() {
    let Scene { rig, ana, .. } = Scene::new().await;
    let waiting = async || get(&ana, "/api/attention").await.message["tools"].clone();
    rig.server.set_tools([read_only_tool("read"), tool("drop")]);
    rig.agent("reader").tools().await;
    assert_eq!(waiting().await, 1);
    rig.agent("a").tools().await;
    assert_eq!(waiting().await, 0);

    rig.server.set_tools([read_only_tool("read"), tool("drop"), tool("added")]);
    assert_eq!(rig.agent("a").tools().await, ["read", "drop"]);
    assert_eq!(rig.agent("a").call("added", json!({})).await.code(), "quarantined");
    assert_eq!((waiting().await, rig.server.runs()), (json!(1), 1));
    assert!(rig.guard.verify().await.unwrap().tampering.is_none());
}
