//! Random sequences of calls, waits, disconnects, answers, grants, resets, reloads, changed definitions and clock steps,
//! with the guard held to a small reference model after each.
//!
//! A longer run: `MCP_GUARD_MODEL_CASES=500 cargo test --test it model`.

mod reference;
mod world;

use proptest::prelude::*;
use proptest::sample::select;

use self::reference::{Call, Policy, Rule, Tool};
use self::world::World;
use crate::rig::{block_on, seeded};

#[derive(Clone, Copy, Debug)]
enum Step {
    Call(Call, Mishap),
    /// The call of one of the latest tickets, again.
    Repeat(usize, Mishap),
    /// The same, three times at once.
    Race(usize),
    /// For one of the latest tickets.
    Answer {
        ticket: usize,
        approves: bool,
    },
    /// Of a few calls, for one of the latest tickets.
    Grant(usize),
    Revoke,
    /// The longest waiting call's client leaves.
    Leave,
    Reset {
        caller: usize,
    },
    Reload(Policy),
    Redefine {
        caller: usize,
        version: u8,
    },
    Trust,
    /// Sets the clock to this many times 20 minutes from its start.
    Clock(i64),
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    Disconnect { wakings: usize, unheard: bool },
    TrailFails,
    ServerNotReady,
    ServerBroken,
}

fn policy() -> impl Strategy<Value = Policy> {
    let rule = select(&[Rule::Allow, Rule::Lenient, Rule::Lenient, Rule::Strict, Rule::Strict, Rule::Deny][..]);
    (rule, prop::bool::weighted(0.75), prop::bool::weighted(0.7)).prop_map(|(rule, has_context_rule, waits)| Policy {
        rule,
        has_context_rule,
        waits,
    })
}

fn mishap() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        6 => Just(Mishap::None),
        4 => (0..60usize, any::<bool>()).prop_map(|(wakings, unheard)| Mishap::Disconnect { wakings: wakings * wakings / 120, unheard }),
        2 => select(&[Mishap::TrailFails, Mishap::ServerNotReady, Mishap::ServerBroken][..]),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let call = (
        select(&[0, 0, 0, 1, 2][..]),
        select(&[Tool::Read, Tool::Send, Tool::Send, Tool::Drop, Tool::Drop][..]),
        0..3u8,
    );
    let (call, latest) =
        (call.prop_map(|(token, tool, argument)| Call { token, tool, argument }), || select(&[0, 0, 1, 2][..]));
    prop_oneof![
        10 => (call, mishap()).prop_map(|(call, mishap)| Step::Call(call, mishap)),
        6 => (latest(), mishap()).prop_map(|(ticket, mishap)| Step::Repeat(ticket, mishap)),
        1 => latest().prop_map(Step::Race),
        6 => (latest(), prop::bool::weighted(0.7)).prop_map(|(ticket, approves)| Step::Answer { ticket, approves }),
        3 => latest().prop_map(Step::Grant),
        1 => Just(Step::Revoke),
        2 => Just(Step::Leave),
        2 => select(&[0, 0, 1][..]).prop_map(|caller| Step::Reset { caller }),
        3 => policy().prop_map(Step::Reload),
        1 => (0..2usize, 0..3u8).prop_map(|(caller, version)| Step::Redefine { caller, version }),
        1 => Just(Step::Trust),
        1 => (-4..=4i64).prop_map(Step::Clock),
    ]
}

fn config() -> ProptestConfig {
    let cases = std::env::var("MCP_GUARD_MODEL_CASES").map_or(16, |cases| cases.parse().unwrap());
    ProptestConfig { max_shrink_iters: 150, ..seeded(cases) }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_guard_does_what_the_model_does(policy in policy(), steps in prop::collection::vec(step(), 1..120)) {
        block_on(async {
            let mut world = World::new(policy).await;
            for step in steps {
                world.take(step).await;
            }
            world.check_trail().await;
        });
    }
}
