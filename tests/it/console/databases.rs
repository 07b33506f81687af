//! The console's own queries, on each database.

use tower_mcp_guard::{Query, Status};

use super::*;
use crate::databases::{Database, column, on_every_database};

on_every_database!(
    the_timelines_pages_hold_each_match_once,
    the_overview_counts_each_call_once_while_several_consoles_tally_them,
    the_overview_agrees_with_the_trail_of_three_replicas_through_a_flood_and_a_prune,
    the_slowest_calls_go_on_past_the_first_page,
    a_tool_is_found_with_or_without_its_server,
    a_holds_card_finds_its_callers_calls_among_those_of_the_agents_other_users,
    contexts_are_searched_and_paged,
);

async fn the_timelines_pages_hold_each_match_once(database: Database) {
    let Scene { rig, ana, .. } = Scene::on(database.rig(CONFIG).await).await;
    for _ in 0..60 {
        rig.agent("reader").call("read", json!({})).await;
    }
    let first = get(&ana, "/api/calls?agent=reader&tool=&status=allowed").await.message;
    let second = format!("/api/calls?agent=reader&status=allowed&before={}", first["next"].as_str().unwrap());
    let second = get(&ana, &second).await.message;
    let calls = [&first, &second].into_iter().flat_map(|page| page["calls"].as_array().unwrap());
    let recorded = rig.records().await.into_iter().skip(2).rev().map(|call| json!(call.id));
    assert_eq!(calls.map(|call| call["id"].clone()).collect::<Vec<_>>(), recorded.collect::<Vec<_>>());
    assert!(second["next"].is_null());
}

async fn the_overview_counts_each_call_once_while_several_consoles_tally_them(database: Database) {
    let Scene { rig, ana, .. } = Scene::on(database.rig(CONFIG).await).await;
    rig.clock.advance(600);
    rig.agent("reader").call("drop", json!({})).await;
    rig.agent("reader").call("made-up", json!({})).await;
    let check = async |calls: u64| {
        for range in ["hour", "day", "week"] {
            let view = get(&ana, &format!("/api/overview?range={range}")).await.message;
            let in_bars: u64 = view["bars"].as_array().unwrap().iter().map(|bar| bar["calls"].as_u64().unwrap()).sum();
            assert_eq!((&view["calls"], in_bars), (&json!(calls), calls), "{view}");
            let counts = ["allowed", "denied", "pending_approval", "unknown"].map(|status| &view["statuses"][status]);
            assert_eq!(json!(counts), json!([calls - 3, 2, 1, 0]));
            assert_eq!(view["tools"].as_array().unwrap().len(), 3, "a name that was never listed is ranked too");
        }
    };
    check(4).await;

    rig.clock.advance(600);
    let _others = [rig.another().await, rig.another().await].map(|other| visitor(Console::new(other.guard)));
    let (connection, tallied) =
        (database.connect().await, "SELECT id FROM mcp_guard_tallies WHERE counts LIKE '%reader%'");
    while column::<String>(&connection, tallied).await.is_empty() {}
    check(4).await;
    rig.agent("reader").call("read", json!({})).await;
    check(5).await;
}

async fn the_overview_agrees_with_the_trail_of_three_replicas_through_a_flood_and_a_prune(database: Database) {
    let Scene { rig, token, .. } =
        Scene::on(database.rig(&format!("{CONFIG}limits.max_refusals_per_minute = 3")).await).await;
    let replicas = [rig.another().await, rig.another().await, rig];
    let consoles = replicas.each_ref().map(|replica| visitor(Console::new(replica.guard.clone())).token(&token));
    let (guard, clock) = (&replicas[0].guard, &replicas[0].clock);
    let work = async |replica: &Rig| {
        let reader = replica.agent("reader");
        futures_util::future::join_all(
            ["read", "drop", "drop", "drop", "drop"].map(|tool| reader.call(tool, json!({}))),
        )
        .await;
        replica.guard.flush().await.unwrap();
    };
    let check = async |calls: u64, unrecorded: u64| {
        let denied = guard.count(&Query::new().status(Status::Denied)).await.unwrap();
        assert_eq!(guard.count(&Query::new()).await.unwrap(), calls);
        for (console, range) in consoles.iter().zip(["hour", "day", "week"]) {
            let view = get(console, &format!("/api/overview?range={range}")).await.message;
            let figures =
                [&view["calls"], &view["statuses"]["denied"], &view["statuses"]["unknown"], &view["unrecorded"]];
            assert_eq!(json!(figures), json!([calls, denied, 0, unrecorded]), "{range}");
        }
    };
    futures_util::future::join_all(replicas.iter().map(work)).await;
    clock.advance(61);
    let cut = clock.now().try_into().unwrap();
    futures_util::future::join_all(replicas.iter().map(work)).await;
    check(26, 6).await;

    clock.advance(60);
    let (connection, tallied) =
        (database.connect().await, "SELECT id FROM mcp_guard_tallies WHERE counts LIKE '%reader%'");
    while column::<String>(&connection, tallied).await.len() < 3 {}
    check(26, 6).await;
    guard.prune(Some(cut), "test").await.unwrap();
    check(12, 3).await;
}

async fn the_slowest_calls_go_on_past_the_first_page(database: Database) {
    let Scene { rig, ana, .. } = Scene::on(database.rig(CONFIG).await).await;
    for _ in 0..60 {
        rig.agent("reader").call("read", json!({})).await;
    }
    let first = get(&ana, "/api/calls?slowest=true").await.message;
    let second =
        get(&ana, &format!("/api/calls?slowest=true&before={}", first["next"].as_str().unwrap())).await.message;
    let calls = [&first, &second].into_iter().flat_map(|page| page["calls"].as_array().unwrap());
    let slowest = rig.guard.calls(&Query::new().slowest()).await.unwrap().into_iter().map(|call| json!(call.id));
    assert_eq!(Vec::from_iter(calls.map(|call| call["id"].clone())), Vec::from_iter(slowest));
    assert!(second["next"].is_null());
}

async fn a_tool_is_found_with_or_without_its_server(database: Database) {
    let Scene { rig, ana, .. } = Scene::on(database.rig(CONFIG).await).await;
    rig.agent("a").call("odd:name", json!({})).await;
    for (tool, found) in [("read", 1), ("default:read", 1), ("other:read", 0), ("odd:name", 1), ("default:odd:name", 1)]
    {
        let page = get(&ana, &format!("/api/calls?agent=a&tool={tool}")).await.message;
        assert_eq!(page["calls"].as_array().unwrap().len(), found, "{tool}");
    }
}

async fn a_holds_card_finds_its_callers_calls_among_those_of_the_agents_other_users(database: Database) {
    let Scene { rig, ana, call, ticket, .. } = Scene::on(database.rig(CONFIG).await).await;
    let (zoe, other) = (user_of(&rig, "zoë \"z\"").await, user_of(&rig, "zoë").await);
    zoe.call("added", json!({})).await;
    let hers = rig.records().await.pop().unwrap().id.to_string();
    for _ in 0..110 {
        other.call("read", json!({})).await;
    }
    rig.clock.advance(1);
    rig.guard.reject(&ticket, "test", None).await.unwrap();
    for (caller, own, foreign) in [(zoe, &hers, &call), (rig.agent("a"), &call, &hers)] {
        let held = caller.call("drop", json!({})).await;
        let page = get(&ana, &format!("/approvals/{}", held.ticket())).await.text;
        let earlier = page.split("did just before").nth(1).unwrap();
        assert!(earlier.contains(own) && !earlier.contains(foreign), "{earlier}");
    }
}

async fn contexts_are_searched_and_paged(database: Database) {
    let Scene { rig, ana, .. } = Scene::on(database.rig(CONFIG).await).await;
    for number in 0..55 {
        user_of(&rig, &format!("User_{number}")).await.call("read", json!({})).await;
    }
    let ids = async |query: &str| {
        let page = get(&ana, &format!("/api/contexts?{query}")).await.message;
        Vec::from_iter(page.as_array().unwrap().iter().map(|context| context["id"].as_str().unwrap().to_owned()))
    };
    let first = ids("search=user_").await;
    let second = ids(&format!("search=user_&after={}", first[49])).await;
    assert_eq!((first.len(), second.len()), (50, 5));
    assert!(!second.iter().any(|id| first.contains(id)));
    for (query, found) in [
        ("", 56),
        ("search=R_54", 1),
        ("search=%25", 0),
        ("search=u_er", 0),
        ("search=%00!", 0),
        ("search=trusted", 50),
    ] {
        assert_eq!(ids(query).await.len(), found, "{query}");
    }
}

async fn user_of(rig: &Rig, subject: &str) -> Client {
    rig.client().token(&rig.guard.create_token(NewToken::for_agent("a").subject(subject), "test").await.unwrap().secret)
}
