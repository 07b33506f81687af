//! The files that pages load. They are built in, and need no sign-in.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/assets/", $name), $kind, include_str!(concat!("assets/", $name))),)+)+]
    };
}

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "text/css; charset=utf-8": "console.css";
        "text/javascript; charset=utf-8":
            "buttons.js", "console.js", "forms.js", "holds.js", "live.js", "morph.js", "outcomes.js",
            "session.js", "time.js";
        "image/svg+xml": "icon.svg";
    };
    files.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
