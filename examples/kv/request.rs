//! Reading requests: RESP arrays, and lines typed inline.

use std::ops::Range;

pub const MAX_REQUEST: usize = 512 << 20;
pub const MAX_ARGUMENTS: usize = 1 << 20;
pub const MAX_INLINE: usize = 64 << 10;
/// A type byte, any 64-bit number, and a line end.
const MAX_HEADER: usize = 23;

pub struct Request<'a> {
    /// The command's name comes first. An empty line or array has none.
    pub arguments: Vec<&'a [u8]>,
    /// How much of the input it took.
    pub length: usize,
}

/// Remembers how far it got in an unfinished request, so that its cost is linear. It
/// keeps only positions in input that has arrived: a declared length allocates nothing.
#[derive(Default)]
pub struct Parser {
    /// How far past `MAX_REQUEST` a request may go.
    allowance: usize,
    position: usize,
    count: usize,
    spans: Vec<Range<usize>>,
    /// An inline request's words, without their quotes.
    words: Vec<u8>,
}

impl Parser {
    /// The log spells some commands out, as `PXAT` for `EX`, which makes them longer.
    pub fn for_log() -> Self {
        Self { allowance: 64, ..Self::default() }
    }

    /// Parses the request at the front of `input`. After `None`, call again with the
    /// same input and more.
    pub fn parse<'a, 'input: 'a>(
        &'a mut self,
        input: &'input [u8],
    ) -> Result<Option<Request<'a>>, String> {
        let is_array = input.first() == Some(&b'*');
        let length = if is_array { self.array(input)? } else { self.inline(input)? };
        let Some(length) = length else { return Ok(None) };
        let bytes = if is_array { input } else { &self.words };
        let arguments = self.spans.drain(..).map(|span| &bytes[span]).collect();
        self.position = 0;
        self.spans.shrink_to(64);
        Ok(Some(Request { arguments, length }))
    }

    fn array(&mut self, input: &[u8]) -> Result<Option<usize>, String> {
        if self.position == 0 {
            let Some((count, length)) = header(input, "multibulk")? else { return Ok(None) };
            if count > MAX_ARGUMENTS as i64 {
                return Err(format!("invalid multibulk length: the limit is {MAX_ARGUMENTS}"));
            }
            (self.count, self.position) = (count.max(0) as usize, length);
        }
        while self.spans.len() < self.count {
            let rest = &input[self.position..];
            if let Some(&other) = rest.first().filter(|&&byte| byte != b'$') {
                return Err(format!("expected '$', got '{}'", other.escape_ascii()));
            }
            let Some((size, length)) = header(rest, "bulk")? else { return Ok(None) };
            let size = usize::try_from(size).or(Err("invalid bulk length"))?;
            let start = self.position + length;
            if start.saturating_add(size) > MAX_REQUEST + self.allowance {
                return Err(format!("invalid bulk length: a request may have {MAX_REQUEST} bytes"));
            }
            match input.get(start + size..start + size + 2) {
                None => return Ok(None),
                Some(b"\r\n") => self.spans.push(start..start + size),
                Some(_) => return Err("a bulk string is longer than its declared length".into()),
            }
            self.position = start + size + 2;
        }
        Ok(Some(self.position))
    }

    fn inline(&mut self, input: &[u8]) -> Result<Option<usize>, String> {
        let found = memchr::memchr(b'\n', &input[self.position..]);
        self.position = found.map_or(input.len(), |offset| self.position + offset);
        if self.position > MAX_INLINE {
            return Err(format!("too big inline request: the limit is {MAX_INLINE} bytes"));
        }
        if found.is_none() {
            return Ok(None);
        }
        self.words.clear();
        let mut line = input[..self.position].trim_ascii();
        while !line.is_empty() {
            let start = self.words.len();
            line = word(line, &mut self.words).ok_or("unbalanced quotes in request")?;
            self.spans.push(start..self.words.len());
            line = line.trim_ascii_start();
        }
        Ok(Some(self.position + 1))
    }
}

/// Reads `*3\r\n` or `$3\r\n`, and returns the number and the line's length.
fn header(input: &[u8], kind: &str) -> Result<Option<(i64, usize)>, String> {
    let number = match input.iter().take(MAX_HEADER).position(|&byte| byte == b'\n') {
        None if input.len() < MAX_HEADER => return Ok(None),
        None => None,
        Some(end) => input[1..end].strip_suffix(b"\r").and_then(integer).zip(Some(end + 1)),
    };
    number.map(Some).ok_or_else(|| format!("invalid {kind} length"))
}

/// Appends the first word of `line`, quoted as for redis-cli, and returns what follows it.
fn word<'a>(mut line: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let mut quote = None;
    loop {
        let (byte, rest) = match (quote, line) {
            (None, []) => return Some(line),
            (None, [byte, ..]) if byte.is_ascii_whitespace() => return Some(line),
            (None, [opening @ (b'"' | b'\''), rest @ ..]) => {
                (quote, line) = (Some(*opening), rest);
                continue;
            }
            (Some(opening), [byte, rest @ ..]) if *byte == opening => {
                return rest.first().is_none_or(u8::is_ascii_whitespace).then_some(rest);
            }
            (Some(b'"'), [b'\\', escaped @ ..]) => unescape(escaped)?,
            (Some(b'\''), [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            _ => line.split_first().map(|(byte, rest)| (*byte, rest))?,
        };
        word.push(byte);
        line = rest;
    }
}

fn unescape(text: &[u8]) -> Option<(u8, &[u8])> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    if let [b'x', high, low, rest @ ..] = text
        && let (Some(high), Some(low)) = (digit(high), digit(low))
    {
        return Some(((high * 16 + low) as u8, rest));
    }
    let (&letter, rest) = text.split_first()?;
    let control = b"nrtba".iter().position(|&known| known == letter);
    Some((control.map_or(letter, |index| b"\n\r\t\x08\x07"[index]), rest))
}

/// Like Redis, takes only the shortest spelling: no plus sign, and no leading zero.
pub fn integer(bytes: &[u8]) -> Option<i64> {
    let is_shortest = matches!(bytes, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    str::from_utf8(bytes).ok().filter(|_| is_shortest)?.parse().ok()
}

pub fn float(bytes: &[u8]) -> Option<f64> {
    str::from_utf8(bytes).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}
