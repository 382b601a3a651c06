//! Subscription patterns. Clients write them in RE2/J's syntax, which is here translated into the `regex` crate's.
//!
//! The two mostly agree, but only RE2/J has `\Q..\E`, a bare `{`, or `[\w-.]`, and it reads `[a&&b]` and `\<` as plain
//! characters. So every character is written out as an escape. Topic names are ASCII, which keeps classes small.

use regex::bytes::{Regex, RegexBuilder};

use crate::groups::MAX_STRING_BYTES;

/// The limits that keep compiling to milliseconds.
const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_UNICODE_CLASSES: usize = 100;
/// RE2/J's own.
const MAX_REPEAT: u32 = 1000;

const POSIX_CLASSES: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";

/// The expression matches whole names only. An error says what is wrong.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_STRING_BYTES {
        return Err(format!("it is longer than {MAX_STRING_BYTES} bytes"));
    }
    let translated = Reader { rest: pattern, unicode_classes: 0 }.expression()?;
    let compiled =
        RegexBuilder::new(&format!(r"\A(?:{translated})\z")).unicode(false).size_limit(MAX_COMPILED_BYTES).build();
    compiled.map_err(|error| match error {
        // The lines before the last quote the translation.
        regex::Error::Syntax(text) => text.rsplit("error: ").next().unwrap_or_default().to_owned(),
        _ => "it is too large".to_owned(),
    })
}

struct Reader<'a> {
    rest: &'a str,
    unicode_classes: usize,
}

enum Atom {
    Char(u32),
    Class(String),
}

impl Atom {
    fn translated(self) -> String {
        match self {
            // No name has a character beyond ASCII, so one byte stands for them all.
            Atom::Char(code) => format!(r"\x{:02X}", code.min(0xFF)),
            Atom::Class(class) => class,
        }
    }
}

impl<'a> Reader<'a> {
    fn expression(&mut self) -> Result<String, String> {
        let (mut out, mut depth, mut after_repeat) = (String::new(), 0_usize, false);
        while !self.rest.is_empty() {
            let repeat = self.repeat()?;
            if std::mem::replace(&mut after_repeat, repeat.is_some()) && after_repeat {
                return Err("a repetition follows another".into());
            }
            if let Some(repeat) = repeat {
                out += repeat;
            } else if let Some(same) = self.eat_any(&[".", "^", "$", "|", r"\A", r"\z"]) {
                out += same;
            } else if let Some(boundary) = self.eat_any(&[r"\b", r"\B"]) {
                out += &format!("(?:{boundary})");
            } else if self.eat(r"\Q") {
                let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
                out.extend(quoted.chars().map(|each| Atom::Char(each.into()).translated()));
            } else if self.eat("(") {
                let opening = self.group()?;
                depth += usize::from(opening.ends_with(':'));
                out += &opening;
            } else if self.eat(")") {
                depth = depth.checked_sub(1).ok_or("a ) closes no group")?;
                out += ")";
            } else if self.eat("[") {
                out += &self.class()?;
            } else {
                out += &self.atom()?.translated();
            }
        }
        if depth == 0 { Ok(out) } else { Err("a ) is missing".into()) }
    }

    /// A repetition, if one comes next. A `{` that begins none is a plain character.
    fn repeat(&mut self) -> Result<Option<&'a str>, String> {
        let start = self.rest;
        if self.eat_any(&["*", "+", "?"]).is_none() {
            let counts = self.eat("{").then(|| self.take_while(|each| each.is_ascii_digit() || each == ','));
            let (min, max) = counts.map_or(("", ""), |counts| counts.split_once(',').unwrap_or((counts, "")));
            if min.is_empty() || max.contains(',') || !self.eat("}") {
                self.rest = start;
                return Ok(None);
            }
            if [min, max].iter().any(|count| !count.is_empty() && !count.parse().is_ok_and(|n: u32| n <= MAX_REPEAT)) {
                return Err(format!("a count is above {MAX_REPEAT}"));
            }
        }
        self.eat("?");
        Ok(Some(&start[..start.len() - self.rest.len()]))
    }

    /// What follows a `(`: the start of a group, which ends in a colon, or flags alone.
    fn group(&mut self) -> Result<String, String> {
        if !self.eat("?") {
            return Ok("(?:".into());
        }
        if self.eat_any(&["P<", "<"]).is_some() {
            let name = self.take_while(|each| each.is_ascii_alphanumeric() || each == '_');
            if !name.is_empty() && self.eat(">") {
                return Ok("(?:".into());
            }
        } else {
            let flags = self.take_while(|each| "imsU-".contains(each));
            if let Some(end) = self.eat_any(&[":", ")"]) {
                return Ok(format!("(?{flags}{end}"));
            }
        }
        Err("(? must begin a named group or flags; RE2/J has no look-around".into())
    }

    /// What follows a `[`.
    fn class(&mut self) -> Result<String, String> {
        let (negation, mut items) = (self.eat_any(&["^"]).unwrap_or_default(), String::new());
        while items.is_empty() || !self.eat("]") {
            if self.rest.is_empty() {
                return Err("a ] is missing".into());
            }
            if self.rest.starts_with("[:") && self.rest[2..].contains(":]") {
                self.eat("[:");
                let name = self.until(":]").unwrap_or_default();
                if !POSIX_CLASSES.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name)) {
                    return Err("no such class as the one between [: and :]".into());
                }
                items += &format!("[:{name}:]");
                continue;
            }
            let first = self.atom()?;
            match first {
                Atom::Char(low) if !self.rest.starts_with("-]") && self.eat("-") => match self.atom()? {
                    last @ Atom::Char(high) if low <= high => {
                        items += &format!("{}-{}", first.translated(), last.translated());
                    }
                    _ => return Err("a range must end in a character that is not before its first".into()),
                },
                _ => items += &first.translated(),
            }
        }
        Ok(format!("[{negation}{items}]"))
    }

    /// One character, or an escape that stands for one or for a class.
    fn atom(&mut self) -> Result<Atom, String> {
        if !self.eat(r"\") {
            return self.next().map(|each| Atom::Char(each.into()));
        }
        let octal = self.rest.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
        // One digit alone would refer back to a group.
        if octal > 1 || self.rest.starts_with('0') {
            return code(self.take(octal), 8);
        }
        match self.next()? {
            letter @ ('d' | 'D' | 's' | 'S' | 'w' | 'W') => Ok(Atom::Class(format!(r"\{letter}"))),
            letter @ ('p' | 'P') => self.unicode_class(letter == 'P'),
            'x' if self.eat("{") => code(self.until("}"), 16),
            'x' => code(self.take(2), 16),
            letter if letter.is_alphanumeric() => {
                let control = "atnvfr".find(letter).map(|index| b"\x07\t\n\x0B\x0C\r"[index]);
                control.map(|code| Atom::Char(code.into())).ok_or(format!(r"RE2/J has no escape \{letter} here"))
            }
            other => Ok(Atom::Char(other.into())),
        }
    }

    /// Lists the ASCII characters that are in the class.
    fn unicode_class(&mut self, negated: bool) -> Result<Atom, String> {
        self.unicode_classes += 1;
        if self.unicode_classes > MAX_UNICODE_CLASSES {
            return Err(format!("it has more than {MAX_UNICODE_CLASSES} Unicode classes"));
        }
        let name = if self.eat("{") { self.until("}") } else { self.take(1) }.unwrap_or_default();
        let (name, negated) = name.strip_prefix('^').map_or((name, negated), |name| (name, !negated));
        let class = Regex::new(&format!(r"\p{{{name}}}")).or(Err(r"no such class as the one after \p"))?;
        let members = (0..0x80_u8).filter(|&byte| class.is_match(&[byte]) != negated);
        // The class must not be empty.
        let members: String = members.chain([0xFF]).map(|byte| Atom::Char(byte.into()).translated()).collect();
        Ok(Atom::Class(format!("[{members}]")))
    }

    fn next(&mut self) -> Result<char, String> {
        let mut chars = self.rest.chars();
        let next = chars.next().ok_or("it ends too soon")?;
        self.rest = chars.as_str();
        Ok(next)
    }

    fn eat(&mut self, text: &'static str) -> bool {
        self.eat_any(&[text]).is_some()
    }

    fn eat_any(&mut self, texts: &[&'static str]) -> Option<&'a str> {
        self.take(texts.iter().find(|text| self.rest.starts_with(**text))?.len())
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(bytes)?;
        Some(taken)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|each| !wanted(each)).unwrap_or(self.rest.len())).unwrap_or_default()
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end)?;
        Some(taken)
    }
}

fn code(digits: Option<&str>, radix: u32) -> Result<Atom, String> {
    let code = digits.filter(|digits| !digits.starts_with('+')).and_then(|it| u32::from_str_radix(it, radix).ok());
    code.filter(|&code| code <= char::MAX.into()).map(Atom::Char).ok_or("an escape has no valid character code".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pattern, a name that it matches and one that it does not. RE2/J agrees with every row.
    const VALID: &[(&str, &str, &str)] = &[
        (r"orders", "orders", "orders-2"),
        (r"a|b", "b", "ab"),
        (r"^a.*$", "abc", "ba"),
        (r"(^a.*)|(^b)", "b", "bc"),
        (r"\Qa.b\E.+", "a.bc", "axbc"),
        (r"a\Q.*", "a.*", "ab"),
        (r"[\w-.]+", "a-b.c_1", "a b"),
        (r"[^a-c]+?", "xyz", "xbz"),
        (r"[a&&b]", "a", "c"),
        (r"[]a-]+", "a-]", "b"),
        (r"[[:upper:][:^alpha:]]+", "A1", "a"),
        (r"a{2,3}", "aaa", "a"),
        (r"a{,2}", "a{,2}", "aa"),
        (r"a{x}|b{1,}", "bb", "a"),
        (r"\<a\_\-", "<a_-", "a_-"),
        (r"(?i)ab(?-i:c)", "ABc", "ABC"),
        (r"(?P<kind>a)(?<n>\d)", "a1", "aa"),
        (r"\101\x42\x{43}", "ABC", "abc"),
        (r"\pL\p{Lu}\PL\p{^Greek}", "aB1x", "ab1x"),
        (r"é|\p{Greek}|a\b-", "a-", "e"),
    ];

    /// RE2/J refuses each of these too.
    const INVALID: &[&str] = &[
        r"[",
        r"[a",
        r"[a-",
        r"(a",
        r"a)(b",
        r"*a",
        r"a**",
        r"a++",
        r"a{2}{3}",
        r"a{1001}",
        r"a{3,2}",
        r"[z-a]",
        r"[a-\d]",
        r"[[:foo:]]",
        r"(?=a)",
        r"(?!a)",
        r"(?<!a)b",
        r"(?x)a",
        r"(a)\1",
        r"\u0041",
        r"\Z",
        r"\xZ1",
        r"\x{110000}",
        r"\p{Foo}",
        r"\p",
        "a\\",
    ];

    #[test]
    fn patterns_are_read_as_re2j_reads_them_and_match_whole_names() {
        for (pattern, matched, unmatched) in VALID {
            let regex = compile(pattern).unwrap_or_else(|why| panic!("{pattern}: {why}"));
            assert!(regex.is_match(matched.as_bytes()) && !regex.is_match(unmatched.as_bytes()), "{pattern}");
        }
        for pattern in INVALID {
            assert!(compile(pattern).is_err_and(|why| !why.contains('\n')), "{pattern}");
        }
    }

    #[test]
    fn a_thousand_names_fit_but_a_pattern_that_would_be_slow_to_compile_does_not() {
        let names: Vec<_> = (0..1000).map(|number| format!("^team-{number}\\.orders\\..*")).collect();
        assert!(compile(&names.join("|")).unwrap().is_match(b"team-999.orders.eu"));
        let nested = "(".repeat(10_000) + &")".repeat(10_000);
        for pattern in ["((a{1000}){1000}){1000}".into(), "a".repeat(40_000), r"\pN".repeat(101), nested] {
            assert!(compile(&pattern).is_err());
        }
    }
}
