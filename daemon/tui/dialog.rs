//! A question that takes the composer's place until it is answered.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::editor::Editor;
use super::menu::{Choice, Menu};
use super::screen::{Frame, Size};
use super::text::{Line, Look, beside, hanging, paragraphs};

/// What it has besides its body and its list.
pub const OWN_ROWS: usize = 7;

pub struct Dialog {
    title: String,
    /// Given the width.
    body: Box<dyn Fn(usize) -> Vec<Line>>,
    kind: Kind,
    menu: Menu,
    typed: Editor,
    escape: &'static str,
    /// It came unasked, so it waits for a pause in typing.
    pub is_unasked: bool,
    /// `!` and `>` close it, and go to the composer.
    pub yields_to_code: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Choose,
    Search,
    Text,
    Secret,
}

pub enum Reply {
    Chosen(usize),
    /// For a search, what fits no choice.
    Typed(String),
    Dismissed,
}

impl Dialog {
    pub fn choose(title: impl Into<String>, choices: Vec<Choice>) -> Self {
        Self::new(title.into(), Kind::Choose, choices)
    }

    pub fn search(title: impl Into<String>, choices: Vec<Choice>) -> Self {
        Self::new(title.into(), Kind::Search, choices)
    }

    pub fn text(title: impl Into<String>) -> Self {
        Self::new(title.into(), Kind::Text, Vec::new())
    }

    pub fn secret(title: impl Into<String>) -> Self {
        Self::new(title.into(), Kind::Secret, Vec::new())
    }

    pub fn showing(self, body: impl Fn(usize) -> Vec<Line> + 'static) -> Self {
        Self { body: Box::new(body), ..self }
    }

    pub fn saying(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.showing(move |width| paragraphs(Look::PLAIN, &text, width))
    }

    pub fn starting_at(self, place: Option<usize>) -> Self {
        Self { menu: self.menu.starting_at(place), ..self }
    }

    pub fn where_escape(self, escape: &'static str) -> Self {
        Self { escape, ..self }
    }

    pub fn unasked(self) -> Self {
        Self { is_unasked: true, ..self }
    }

    pub fn yielding_to_code(self) -> Self {
        Self { yields_to_code: true, ..self }
    }

    pub fn paste(&mut self, text: &str) {
        if self.kind != Kind::Choose {
            self.typed.insert(&text.trim().replace(['\r', '\n'], " "));
            self.menu.narrow(self.typed.text());
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Reply> {
        match (key.code, key.modifiers - KeyModifiers::SHIFT) {
            (KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL) => Some(Reply::Dismissed),
            (KeyCode::Enter, _) => Some(
                self.menu
                    .chosen()
                    .map_or_else(|| Reply::Typed(self.typed.text().trim().into()), Reply::Chosen),
            ),
            _ if self.menu.press(key) => None,
            (KeyCode::Char(typed), KeyModifiers::NONE) if self.kind == Kind::Choose => self
                .menu
                .choices
                .iter()
                .position(|choice| choice.key == Some(typed.to_ascii_lowercase()))
                .map(Reply::Chosen),
            _ if self.kind == Kind::Choose => None,
            _ => {
                self.typed.press(key);
                self.menu.narrow(self.typed.text());
                None
            }
        }
    }

    pub fn add_to(&self, frame: &mut Frame, Size { width, height }: Size) {
        let (look, margin) =
            (if self.is_unasked { Look::YELLOW } else { Look::CYAN }, Line::of(Look::PLAIN, "  "));
        frame.rows.extend([Line::default(), Line::of(look, &"─".repeat(width))]);
        frame.rows.extend(beside(&margin, paragraphs(Look::STRONG, &self.title, width - 2)));
        let body = (self.body)(width - 2);
        if !body.is_empty() {
            frame.rows.extend([Line::default()].into_iter().chain(beside(&margin, body)));
        }
        frame.rows.push(Line::default());
        if self.kind != Kind::Choose {
            let (mut hidden, mut typed) = (Editor::default(), &self.typed);
            if self.kind == Kind::Secret {
                hidden.set("•".repeat(typed.text().chars().count().min(width - 5)));
                typed = &hidden;
            }
            let layout = typed.layout(width - 4);
            frame.cursor = Some((frame.rows.len() + layout.cursor.0, layout.cursor.1 + 4));
            frame.rows.extend(hanging(
                Line::of(look, "  > "),
                layout.rows.iter().map(|row| Line::of(Look::PLAIN, row)).collect(),
            ));
        }
        frame.rows.extend(self.menu.rows(width, height.saturating_sub(OWN_ROWS + 1)));
        let how = match self.kind {
            Kind::Choose => "↑↓ and enter to choose",
            Kind::Search => "type to search · ↑↓ and enter to choose",
            Kind::Text | Kind::Secret => "enter to go on",
        };
        frame.rows.push(Line::of(Look::FAINT, &format!("  {how} · esc to {}", self.escape)));
    }

    fn new(title: String, kind: Kind, choices: Vec<Choice>) -> Self {
        Self {
            title,
            body: Box::new(|_| Vec::new()),
            kind,
            menu: Menu::of(choices),
            typed: Editor::default(),
            escape: "go back",
            is_unasked: false,
            yields_to_code: false,
        }
    }
}
