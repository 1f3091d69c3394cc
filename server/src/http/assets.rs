//! The console's files, built into the program.

macro_rules! files {
    ($($name:literal),+ $(,)?) => { [$(($name, include_str!(concat!("page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "base.css",
    "parts.css",
    "actions.js",
    "api.js",
    "app.js",
    "chart.js",
    "dom.js",
    "events.js",
    "figures.js",
    "flags.js",
    "format.js",
    "group.js",
    "kinds.js",
    "lookup.js",
    "overview.js",
    "pager.js",
    "parts.js",
    "review.js",
    "sign-in.js",
    "standings.js",
    "upkeep.js",
];

/// The content type and the text of the file at `path`.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let &(name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    Some((content_type, text))
}
