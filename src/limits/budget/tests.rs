use futures_util::FutureExt;
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

const SIZE: usize = 800;
const PATIENCE: Duration = Duration::from_secs(10);

fn caller(number: u8) -> Holder {
    Holder::Caller(CallerId([number; 12]))
}

fn share(budget: &Budget, number: u8) -> Share {
    budget.share(SIZE, caller(number), Some(Holder::Upstream("shared".into())))
}

/// Shares of ten, for as long as `grow` allows.
fn fill(new: impl Fn() -> Share, grow: impl Fn(&mut Share) -> bool) -> Vec<Share> {
    std::iter::repeat_with(new).map_while(|mut share| grow(&mut share).then_some(share)).collect()
}

fn steps(share: &mut Share, more: usize) -> bool {
    share.try_take(more, Growth::InSteps).is_ok()
}

#[test]
fn each_further_holder_finds_something_left() {
    let budget = Budget::default();
    let held = [1, 2, 3].map(|who| fill(|| budget.share(SIZE, caller(who), None), |share| share.try_grow(10).is_ok()));
    assert_eq!(held.each_ref().map(Vec::len), [70, 8, 1]);
}

#[test]
fn many_callers_cannot_give_one_upstream_everything() {
    let budget = Budget::default();
    let _held: Vec<_> = (0..100).map(|who| fill(|| share(&budget, who), |share| steps(share, 10))).collect();
    assert!(steps(&mut budget.share(SIZE, caller(200), Some(Holder::Upstream("other".into()))), 10));
}

#[test]
fn one_caller_cannot_use_up_an_upstreams_part() {
    let budget = Budget::default();
    let mut held = fill(|| share(&budget, 1), |share| steps(share, 10));
    let leader = held.iter_mut().find(|share| share.leads).unwrap();
    while steps(leader, 10) {}
    assert_eq!(budget.0.usage.lock().total, 700);
    assert!(steps(&mut share(&budget, 2), 50));
}

#[test]
fn of_many_shares_that_need_more_one_can_always_finish() {
    let budget = Budget::default();
    let mut unfinished = fill(|| share(&budget, 1), |share| steps(share, 10));
    while !unfinished.is_empty() {
        let before = unfinished.len();
        unfinished.retain_mut(|share| !steps(share, 250));
        assert!(unfinished.len() < before);
    }
}

#[test]
fn finished_shares_that_are_kept_leave_most_of_the_budget() {
    let budget = Budget::default();
    let finish = || {
        let mut share = share(&budget, 1);
        steps(&mut share, 50).then(|| share.split_off(50))
    };
    assert_eq!(Vec::from_iter(std::iter::from_fn(finish)).len(), 5);
}

#[test]
fn a_slight_share_passes_a_slow_leader() {
    let budget = Budget::default();
    let mut large = [(); 3].map(|()| share(&budget, 1));
    assert_eq!(large.each_mut().map(|share| steps(share, 100)), [true, true, false]);
    assert_eq!(fill(|| share(&budget, 1), |share| steps(share, 10)).len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_when_there_is_room_or_at_its_deadline() {
    let budget = Budget::default();
    let (mut first, mut second) = (share(&budget, 1), share(&budget, 2));
    first.try_grow(SIZE).unwrap();
    assert!(second.grow(1, PATIENCE).await.is_err());

    let mut wait = std::pin::pin!(second.grow(1, PATIENCE));
    assert!(wait.as_mut().now_or_never().is_none());
    drop(first);
    assert!(wait.now_or_never().unwrap().is_ok());
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_books_balance_whatever_is_taken_and_given_back(
        moves in prop::collection::vec((0..5, any::<prop::sample::Index>(), 0..300usize), 0..100),
    ) {
        let budget = Budget::default();
        let mut shares = Vec::from_iter((0..8).map(|number| share(&budget, number % 3)));
        for (kind, which, amount) in moves {
            let which = which.index(shares.len());
            match kind {
                0 => drop(shares[which].try_grow(amount)),
                1 => drop(steps(&mut shares[which], amount)),
                2 => shares[which].shrink_to(amount),
                3 => {
                    let part = shares[which].split_off(amount);
                    shares.push(part);
                }
                _ => shares[which] = share(&budget, amount as u8 % 3),
            }
            let usage = budget.0.usage.lock();
            prop_assert!(usage.total <= SIZE);
            prop_assert_eq!(usage.total, shares.iter().map(Share::amount).sum::<usize>());
            prop_assert_eq!(usage.total * 2, usage.by_holder.values().sum::<usize>());
            prop_assert_eq!(usage.leaders.len(), shares.iter().filter(|share| share.leads).count());
        }
        drop(shares);
        let usage = budget.0.usage.lock();
        prop_assert!(usage.total == 0 && usage.by_holder.is_empty() && usage.leaders.is_empty());
    }
}
