//! Shortcuts that must not compile. `.ci/misuse` builds this file, and expects the error that each line names.

use axum::body::Body;
use http::Request;
use http::request::Parts;

use super::call::{Call, Routine};
use super::decided::{Decided, Ruling};
use super::reserved::Reserved;
use super::{Claim, Cleared, Exchange, Gate};

async fn forward_undecided(gate: Gate<'_>, request: Request<Body>, claim: &Claim, exchange: &Exchange) {
    gate.forward(request, claim, exchange).await; // E0308
}

async fn pass_as_unguarded(gate: Gate<'_>, request: Request<Body>) {
    gate.pass(request).await; // E0308
}

fn go_around_the_gate(gate: Gate<'_>, request: Request<Body>) {
    gate.0.call(request); // E0616
}

fn pass_a_call_as_routine(head: Parts, call: Call<'_>) -> Cleared {
    Cleared::routine(head, Routine(call.body.clone())) // E0423
}

async fn reserve_unenforced(ruling: Ruling<'_>) {
    ruling.reserve(None).await; // E0599
}

async fn record_unreserved(decided: Decided<'_>) {
    decided.record().await; // E0599
}

fn clear_unrecorded(head: Parts, reserved: Reserved<'_>) -> Cleared {
    Cleared::call(head, reserved) // E0308
}
