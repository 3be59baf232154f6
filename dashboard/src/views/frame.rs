//! What is around every page, and the pages that show nothing of the fleet.

use maud::{DOCTYPE, Markup, html};

use super::{Page, Problem, parts};
use crate::assets;
use crate::link::Link;

const SECTIONS: [(&str, &str); 6] = [
    ("", "Fleet"),
    ("workers", "Workers"),
    ("jobs", "Jobs"),
    ("services", "Services"),
    ("usage", "Usage"),
    ("config", "Configuration"),
];

pub(super) fn around(link: &Link, page: &Page) -> Markup {
    let current = link.segments().first().copied().unwrap_or_default();
    let navigation = html! {
        nav aria-label="Views" {
            @for (path, name) in SECTIONS {
                a href={ "/" (path) } aria-current=[(path == current).then_some("page")] { (name) }
            }
        }
        span #pulse role="status" {}
    };
    document(page, Some(navigation))
}

/// Only a page that has the navigation refreshes itself.
fn document(Page { title, body }: &Page, navigation: Option<Markup>) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-version=(*assets::VERSION) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Holdfast" }
                link rel="icon" href=(assets::url("icon.svg"));
                @for name in ["uplot.css", "frame.css", "parts.css"] {
                    link rel="stylesheet" href=(assets::url(name));
                }
                script src=(assets::url("theme.js")) {}
                @if navigation.is_some() {
                    script defer src=(assets::url("uplot.js")) {}
                    script type="module" src=(assets::url("charts.js")) {}
                    script type="module" src=(assets::url("live.js")) {}
                }
            }
            body {
                a.skip href="#content" { "Skip to content" }
                header.bar {
                    a.brand href="/" {
                        img src=(assets::url("icon.svg")) alt="" width="24" height="24"; "Holdfast"
                    }
                    @if let Some(navigation) = &navigation { (navigation) }
                    select #theme aria-label="Theme" {
                        option value="system" { "System theme" }
                        option value="light" { "Light theme" }
                        option value="dark" { "Dark theme" }
                    }
                }
                p #offline role="alert" hidden {}
                main #content tabindex="-1" { (body) }
            }
        }
    }
}

pub(crate) fn explain(link: &Link, problem: &Problem) -> Markup {
    let (title, text) = match problem {
        Problem::BadLink(text) => ("This link is not valid", text.clone()),
        Problem::NotFound(text) => ("Not found", text.clone()),
        Problem::Unknown(text) => ("Not known yet", format!("{text} This page keeps trying.")),
        Problem::Bucket(error) => ("The bucket could not be read", error.cause()),
        Problem::Crashed => ("This page failed", "The dashboard’s log says why.".to_owned()),
    };
    let body = html! {
        (parts::heading(title, html! {}, html! {}))
        section.card { (parts::empty(&text, html! { a href="/" { "Go to the fleet" } })) }
    };
    around(link, &Page { title: title.to_owned(), body })
}

pub(crate) fn sign_in(link: &Link) -> Markup {
    let body = html! {
        form.card.sign-in action=(link.path()) {
            h1 { "Sign in" }
            p.quiet { "This dashboard needs the token that it was started with." }
            (parts::hidden_fields(&link.without("token")))
            label for="token" { "Token" }
            input #token type="password" name="token" autocomplete="current-password" required
                autofocus;
            @if link.get("token").is_some() { p.wrong role="alert" { "That is not the token." } }
            button.primary { "Sign in" }
        }
    };
    document(&Page { title: "Sign in".to_owned(), body }, None)
}
