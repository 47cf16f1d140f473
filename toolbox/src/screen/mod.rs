//! `list_windows` and `screen_capture`.

#[cfg_attr(
    not(target_os = "macos"),
    allow(dead_code, reason = "compiled everywhere, so that it stays whole")
)]
mod macos;
#[cfg(not(target_os = "macos"))]
mod x11;

use image::ImageFormat;
use schemars::JsonSchema;
use serde::Deserialize;

#[cfg(target_os = "macos")]
use self::macos::Desktop;
#[cfg(not(target_os = "macos"))]
use self::x11::Desktop;
use crate::images::{Scale, fitted};
use crate::tools::Outcome;

const MOST_WINDOWS: usize = 200;
const TITLE_CHARACTERS: usize = 200;

/// List the visible windows, with the ids and titles that `screen_capture` takes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoArguments {}

/// Take a screenshot of a display, or of one window.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// The monitor, from 0, which is the default
    display: Option<usize>,
    /// A window's title, or a part that only one has
    window_title: Option<String>,
    /// A window's id
    window_id: Option<u32>,
    /// Default 1280
    max_width: Option<u32>,
    /// Scales it down further
    resize: Option<Scale>,
}

#[derive(Deserialize)]
struct Window {
    id: u32,
    title: String,
    width: u32,
    height: u32,
}

pub fn list(_: NoArguments) -> Outcome {
    let windows = Desktop::open()?.windows()?;
    Ok(if windows.is_empty() { "There are no windows.".into() } else { described(windows.iter()) }.into())
}

pub fn capture(Arguments { display, window_title, window_id, max_width, resize }: Arguments) -> Outcome {
    let desktop = Desktop::open()?;
    let image = match (display, window_title, window_id) {
        (display, None, None) => desktop.capture_display(display.unwrap_or(0))?,
        (None, None, Some(id)) => {
            desktop.capture_window(only(&desktop.windows()?, "window_id", |window| window.id == id)?)?
        }
        (None, Some(title), None) => {
            let (windows, part) = (desktop.windows()?, title.to_lowercase());
            let exact = only(&windows, "window_title", |window| window.title == title);
            let like =
                || only(&windows, "window_title", |window| window.title.to_lowercase().contains(&part));
            desktop.capture_window(exact.or_else(|_| like())?)?
        }
        _ => return Err("give only one of \"display\", \"window_title\" and \"window_id\"".into()),
    };
    fitted(&image, ImageFormat::Png, max_width, resize)
}

fn only(windows: &[Window], argument: &str, fits: impl Fn(&Window) -> bool) -> Result<u32, String> {
    match windows.iter().filter(|window| fits(window)).collect::<Vec<_>>()[..] {
        [window] => Ok(window.id),
        [] => Err(format!("no window has that \"{argument}\". There are:\n{}", described(windows.iter()))),
        ref several => {
            Err(format!("several windows have that \"{argument}\":\n{}", described(several.iter().copied())))
        }
    }
}

fn described<'a>(windows: impl Iterator<Item = &'a Window>) -> String {
    let line = |Window { id, title, width, height }: &Window| {
        format!("{id}  {width}x{height}  {:?}\n", title.chars().take(TITLE_CHARACTERS).collect::<String>())
    };
    windows.take(MOST_WINDOWS).map(line).collect()
}
