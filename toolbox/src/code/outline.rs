//! A file's imports and signatures. The grammars' names for their nodes differ enough for one table to serve all.

use tree_sitter::Node;

use super::{Action, Language, MAX_DEPTH, children};

const LINE_CHARACTERS: usize = 400;
const IMPORTS: &[&str] = &[
    "import_statement",
    "import_from_statement",
    "future_import_statement",
    "use_declaration",
    "extern_crate_declaration",
    "import_spec",
];
/// What is inside these is no part of a file's outline.
const FUNCTIONS: &[&str] = &[
    "function_definition",
    "function_item",
    "function_signature_item",
    "macro_definition",
    "function_declaration",
    "generator_function_declaration",
    "function_signature",
    "method_definition",
    "method_signature",
    "abstract_method_signature",
    "method_declaration",
    "method_elem",
];
const TYPES: &[&str] = &[
    "class_definition",
    "struct_item",
    "enum_item",
    "union_item",
    "trait_item",
    "impl_item",
    "mod_item",
    "type_item",
    "const_item",
    "static_item",
    "class",
    "class_declaration",
    "abstract_class_declaration",
    "interface_declaration",
    "enum_declaration",
    "type_alias_declaration",
    "internal_module",
    "type_spec",
    "type_alias",
];
const FUNCTION_VALUES: &[&str] = &["arrow_function", "function_expression", "generator_function"];
/// Where a function that has no name of its own is given one, and the field that holds it.
const NAMERS: &[(&str, &str)] = &[
    ("variable_declarator", "value"),
    ("public_field_definition", "value"),
    ("assignment_expression", "right"),
    ("export_statement", "value"),
    ("pair", "value"),
];
/// Calls that give back a function like the one that they are given.
const WRAPPERS: &[&str] = &["memo", "forwardRef", "debounce", "throttle"];
/// What a line begins with, if its node is in one of these.
const LEADERS: &[&str] = &["decorated_definition", "export_statement"];

struct Outline<'a> {
    source: &'a str,
    imports: String,
    signatures: String,
}

pub fn of(source: &str, language: Language, action: Action) -> Result<String, String> {
    let tree = language.parse(source)?;
    let mut outline = Outline { source, imports: String::new(), signatures: String::new() };
    outline.visit(tree.root_node(), Some(0), 0);
    let section = |title: &str, lines: &str, left_out_by| match lines {
        _ if action == left_out_by => String::new(),
        "" => format!("{title}: none\n"),
        lines => format!("{title}:\n{lines}"),
    };
    let warning = if tree.root_node().has_error() {
        "[The file has syntax errors, so this may be incomplete.]\n"
    } else {
        ""
    };
    let imports = section("Imports", &outline.imports, Action::Signatures);
    Ok(format!("{warning}{imports}{}", section("Signatures", &outline.signatures, Action::Imports)))
}

impl Outline<'_> {
    /// `indent` is `None` inside a function, where only imports count.
    fn visit(&mut self, node: Node<'_>, mut indent: Option<usize>, depth: usize) {
        let kind = node.kind();
        let callee = node.child_by_field_name("function").map(|callee| &self.source[callee.byte_range()]);
        let is_reexport = kind == "export_statement" && node.child_by_field_name("source").is_some();
        if IMPORTS.contains(&kind)
            || is_reexport
            || (kind == "call_expression" && matches!(callee, Some("require" | "import")))
        {
            let whole = node.parent().filter(|parent| parent.kind() == "variable_declarator").unwrap_or(node);
            let line = self.line(whole, whole.end_byte(), 0);
            return self.imports.push_str(&line);
        }
        let namer = NAMERS.iter().find(|(own, _)| *own == kind);
        let value = namer.and_then(|(_, field)| self.function_in(node.child_by_field_name(field)?));
        if let Some(level) =
            indent.filter(|_| FUNCTIONS.contains(&kind) || TYPES.contains(&kind) || value.is_some())
        {
            let line = self.line(node, self.head_end(value.unwrap_or(node)), level);
            self.signatures.push_str(&line);
            indent = TYPES.contains(&kind).then_some(level + 1);
        } else if FUNCTION_VALUES.contains(&kind) && !is_called_at_once(node) {
            indent = None;
        }
        for child in children(node).into_iter().filter(|_| depth < MAX_DEPTH) {
            self.visit(child, indent, depth + 1);
        }
    }

    fn function_in<'tree>(&self, mut value: Node<'tree>) -> Option<Node<'tree>> {
        while let Some(callee) = value.child_by_field_name("function") {
            self.source[callee.byte_range()].rsplit('.').next().filter(|name| WRAPPERS.contains(name))?;
            value = value.child_by_field_name("arguments")?.named_child(0)?;
        }
        FUNCTION_VALUES.contains(&value.kind()).then_some(value)
    }

    fn head_end(&self, node: Node<'_>) -> usize {
        let field = |name| node.child_by_field_name(name);
        let Some(body) = field("body").filter(|body| body.kind() != "ordered_field_declaration_list") else {
            let last = match node.kind() {
                "type_spec" => field("type")
                    .filter(|own| matches!(own.kind(), "struct_type" | "interface_type"))
                    .and_then(|own| own.child(0)),
                "macro_definition" => field("name"),
                "const_item" | "static_item" => field("type"),
                _ => None,
            };
            return last.unwrap_or(node).end_byte();
        };
        // Comments may stand between a Python definition's colon and its body.
        let before =
            std::iter::successors(body.prev_sibling(), Node::prev_sibling).find(|node| !node.is_extra());
        before.map_or(body.start_byte(), |last| last.end_byte())
    }

    /// On one line, with no comments, and with its strings as they are.
    fn line(&self, node: Node<'_>, end: usize, indent: usize) -> String {
        let declaration = node
            .parent()
            .filter(|parent| node.kind() == "variable_declarator" && parent.named_child_count() == 1);
        let leader = declaration.unwrap_or(node).parent().filter(|parent| LEADERS.contains(&parent.kind()));
        let (mut text, mut reached) = (String::new(), None);
        let mut unread = vec![leader.unwrap_or(node)];
        while let Some(part) =
            unread.pop().filter(|part| part.start_byte() < end && text.len() < LINE_CHARACTERS)
        {
            if part.is_extra() {
                continue;
            } else if part.child_count() > 0 && !part.kind().contains("string") {
                unread.extend(part.children(&mut part.walk()).collect::<Vec<_>>().into_iter().rev());
                continue;
            }
            let (gap, token) = (
                &self.source[reached.unwrap_or(part.start_byte())..part.start_byte()],
                &self.source[part.byte_range()],
            );
            if token == ")" && gap.contains('\n') && text.ends_with(',') {
                text.pop();
            } else if !gap.is_empty() && token != ")" && !text.ends_with('(') {
                text.push(' ');
            }
            text += &token.replace(['\r', '\n'], " ");
            reached = Some(part.end_byte());
        }
        let keyword = if matches!(node.kind(), "type_spec" | "type_alias") { "type " } else { "" };
        let (number, text) = (node.start_position().row + 1, text.trim_end_matches([':', ';']));
        format!("{number:6}\t{}{keyword}{text:.LINE_CHARACTERS$}\n", "  ".repeat(indent))
    }
}

/// Such a function is how older JavaScript makes a module.
fn is_called_at_once(function: Node<'_>) -> bool {
    let whole =
        function.parent().filter(|parent| parent.kind() == "parenthesized_expression").unwrap_or(function);
    whole.parent().and_then(|call| call.child_by_field_name("function")) == Some(whole)
}
