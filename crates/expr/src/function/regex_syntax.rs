//! Compiles PostgreSQL's regular expressions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter::Peekable;
use std::rc::Rc;
use std::str::Chars;

use datafusion::common::{exec_datafusion_err, exec_err};
use regex_automata::meta::{Config, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};

use crate::kernel::KernelResult;

const MAX_CACHED_PATTERNS: usize = 32;

pub(super) struct Pattern {
    regex: Regex,
    /// POSIX prefers the longest alternative, where `regex` prefers the first.
    longest_regex: Option<Regex>,
    pub is_global: bool,
}

impl Pattern {
    /// Each thread keeps the patterns that it has compiled lately, since every batch needs them again.
    pub fn compile_cached(pattern: &str, flags: &str) -> KernelResult<Rc<Self>> {
        thread_local!(static CACHE: RefCell<HashMap<(String, String), Rc<Pattern>>> = RefCell::default());
        CACHE.with_borrow_mut(|cache| {
            let key = (pattern.to_owned(), flags.to_owned());
            if let Some(compiled) = cache.get(&key) {
                return Ok(compiled.clone());
            }
            if cache.len() >= MAX_CACHED_PATTERNS {
                cache.clear();
            }
            let compiled = Rc::new(Self::compile(pattern, flags)?);
            cache.insert(key, compiled.clone());
            Ok(compiled)
        })
    }

    fn compile(pattern: &str, flags: &str) -> KernelResult<Self> {
        let embedded = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
        let (embedded_flags, body) =
            embedded.filter(|(flags, _)| flags.bytes().all(|flag| flag.is_ascii_lowercase())).unwrap_or(("", pattern));
        let (mut options, mut is_literal) = (syntax::Config::new().dot_matches_new_line(true), false);
        for flag in flags.chars().chain(embedded_flags.chars()) {
            match flag {
                'i' | 'c' => options = options.case_insensitive(flag == 'i'),
                'n' | 'm' | 'p' | 'w' | 's' => {
                    options = options.dot_matches_new_line("sw".contains(flag)).multi_line("nmw".contains(flag))
                }
                'x' | 't' => options = options.ignore_whitespace(flag == 'x'),
                'q' => is_literal = true,
                'g' => {}
                _ => return exec_err!("the regular expression flag '{flag}' is not supported"),
            }
        }
        let mut translator =
            Translator { excludes_newline: !options.get_dot_matches_new_line(), ..Translator::default() };
        match is_literal {
            true => body.chars().for_each(|character| translator.push_literal(character)),
            false => translator.translate(body).map_err(|construct| {
                exec_datafusion_err!("{construct} in the regular expression '{pattern}' is not supported")
            })?,
        }
        let build = |kind| {
            let built =
                Regex::builder().syntax(options).configure(Config::new().match_kind(kind)).build(&translator.output);
            built.map_err(|error| {
                // The last line of a syntax error has its cause; the others quote the translated pattern.
                let message = error.syntax_error().map_or_else(|| "it is too large".to_owned(), ToString::to_string);
                let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
                exec_datafusion_err!("the regular expression '{pattern}' is invalid: {cause}")
            })
        };
        let prefers_longest = translator.has_alternatives && !translator.has_lazy_quantifier;
        Ok(Self {
            regex: build(MatchKind::LeftmostFirst)?,
            longest_regex: prefers_longest.then(|| build(MatchKind::All)).transpose()?,
            is_global: flags.contains('g'),
        })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    /// The number of parenthesized groups.
    pub fn count_groups(&self) -> usize {
        self.regex.captures_len() - 1
    }

    /// Calls `visit` on each match from the byte offset `start` on, while it returns true. Groups are located only if
    /// `needs_groups`, since that is slower.
    pub fn visit_matches(
        &self,
        text: &str,
        mut start: usize,
        needs_groups: bool,
        mut visit: impl FnMut(&Captures) -> KernelResult<bool>,
    ) -> KernelResult<()> {
        let group_info = self.regex.group_info().clone();
        let mut captures = if needs_groups { Captures::all(group_info) } else { Captures::matches(group_info) };
        while start <= text.len() {
            self.regex.search_captures(&Input::new(text).range(start..), &mut captures);
            let Some(mut found) = captures.get_match() else { break };
            if let Some(longest_regex) = &self.longest_regex
                && let Some(longest) =
                    longest_regex.search_half(&Input::new(text).range(found.start()..).anchored(Anchored::Yes))
                && longest.offset() > found.end()
            {
                longest_regex.search_captures(
                    &Input::new(text).range(found.start()..longest.offset()).anchored(Anchored::Yes),
                    &mut captures,
                );
                found = captures.get_match().unwrap_or(found);
            }
            if !visit(&captures)? {
                break;
            }
            start = found.end()
                + if found.is_empty() { text[found.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        }
        Ok(())
    }
}

/// Rewrites a pattern in the syntax of the regex crate. An error names a construct that has no equivalent.
#[derive(Default)]
struct Translator {
    output: String,
    excludes_newline: bool,
    has_alternatives: bool,
    has_lazy_quantifier: bool,
}

impl Translator {
    fn push_literal(&mut self, character: char) {
        let needs_escape = character.is_ascii() && !character.is_ascii_alphanumeric();
        self.output.push_str(&if needs_escape { format!("\\x{:02x}", character as u8) } else { character.into() });
    }

    fn translate(&mut self, pattern: &str) -> Result<(), &'static str> {
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\\' => self.translate_escape(characters.next())?,
                '[' => self.translate_brackets(&mut characters)?,
                '(' if ["?=", "?!", "?<=", "?<!"]
                    .iter()
                    .any(|start| characters.clone().take(start.len()).eq(start.chars())) =>
                {
                    return Err("a lookahead or lookbehind");
                }
                '{' if !characters.peek().is_some_and(char::is_ascii_digit) => self.push_literal(character),
                _ => {
                    self.has_alternatives |= character == '|';
                    self.has_lazy_quantifier |= character == '?' && self.output.ends_with(['*', '+', '?', '}']);
                    self.output.push(character);
                }
            }
        }
        Ok(())
    }

    fn translate_escape(&mut self, escaped: Option<char>) -> Result<(), &'static str> {
        match escaped.ok_or("a trailing backslash")? {
            'm' => self.output.push_str("\\<"),
            'M' => self.output.push_str("\\>"),
            'y' => self.output.push_str("\\b"),
            'Y' => self.output.push_str("\\B"),
            'Z' => self.output.push_str("\\z"),
            'd' => self.output.push_str("[0-9]"),
            'D' => self.output.push_str("[^0-9]"),
            'b' => self.push_literal('\x08'),
            'e' => self.push_literal('\x1b'),
            'B' => self.push_literal('\\'),
            '0'..='9' => return Err("a back reference or an octal escape"),
            letter if letter.is_ascii_alphabetic() => self.output.extend(['\\', letter]),
            character => self.push_literal(character),
        }
        Ok(())
    }

    fn translate_brackets(&mut self, characters: &mut Peekable<Chars>) -> Result<(), &'static str> {
        let is_negated = characters.next_if_eq(&'^').is_some();
        self.output.push_str(if is_negated { "[^" } else { "[" });
        let content_start = self.output.len();
        while let Some(character) = characters.next() {
            let is_first = self.output.len() == content_start;
            match character {
                ']' if !is_first => {
                    self.output.push_str(if is_negated && self.excludes_newline { "\\n]" } else { "]" });
                    break;
                }
                '\\' => self.translate_escape(characters.next())?,
                '[' if characters.next_if_eq(&':').is_some() => {
                    let name: String = characters.by_ref().take_while(|character| *character != ']').collect();
                    self.output.push_str(match name.trim_end_matches(':') {
                        "alpha" => "\\p{Alphabetic}",
                        "alnum" => "\\p{Alphabetic}0-9",
                        "upper" => "\\p{Uppercase}",
                        "lower" => "\\p{Lowercase}",
                        "space" => "\\s",
                        "word" => "\\w",
                        "digit" => "0-9",
                        "xdigit" => "[:xdigit:]",
                        "punct" => "[:punct:]\\p{P}",
                        "blank" => "[:blank:]",
                        "cntrl" => "\\p{Cc}",
                        "print" => "\\P{Cc}",
                        "graph" => "[^\\s\\p{Cc}]",
                        "ascii" => "[:ascii:]",
                        _ => return Err("an unknown character class"),
                    });
                }
                '[' if matches!(characters.peek(), Some('.' | '=')) => return Err("a collating element"),
                '-' if !is_first && characters.peek() != Some(&']') && !self.output.ends_with('-') => {
                    self.output.push('-')
                }
                _ => self.push_literal(character),
            }
        }
        Ok(())
    }
}
