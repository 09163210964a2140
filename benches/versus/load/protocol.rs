//! What a client sends, and what it must get back. The bytes are made here, and not by a
//! client library, so that the load is cheap.

use crate::servers::{LARGE_MESSAGE, MESSAGE};

const HTTP_REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n";
const HYPER_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello";
/// `axum::serve` always sends the date, so each `?` stands for any byte.
const AXUM_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain; charset=utf-8\r\n\
    content-length: 5\r\ndate: ???, ?? ??? ???? ??:??:?? GMT\r\n\r\nhello";
const CLOSING_REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
const CLOSING_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain; charset=utf-8\r\n\
    content-length: 5\r\nconnection: close\r\ndate: ???, ?? ??? ???? ??:??:?? GMT\r\n\r\nhello";

const FINAL_BINARY_FRAME: u8 = 0x82;
const IS_MASKED: u8 = 0x80;
const MASK: [u8; 4] = *b"mask";

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Echo,
    LargeEcho,
    Hyper,
    Axum,
    /// Each request asks axum to close the connection after its reply.
    AxumClose,
    Lines,
    TlsLines,
    WebSocket,
}

impl Protocol {
    /// Appends a request and its reply. Where the reply is an echo, `number` is in both.
    #[inline]
    pub fn append(self, number: u128, requests: &mut Vec<u8>, replies: &mut Vec<u8>) {
        let mut exchange = |request: &[u8], reply: &[u8]| {
            requests.extend_from_slice(request);
            replies.extend_from_slice(reply);
        };
        let message: [u8; MESSAGE] = number.to_le_bytes();
        match self {
            Self::Echo => exchange(&message, &message),
            Self::LargeEcho => {
                let copies = [message; LARGE_MESSAGE / MESSAGE];
                exchange(copies.as_flattened(), copies.as_flattened());
            }
            Self::Hyper => exchange(HTTP_REQUEST, HYPER_RESPONSE),
            Self::Axum => exchange(HTTP_REQUEST, AXUM_RESPONSE),
            Self::AxumClose => exchange(CLOSING_REQUEST, CLOSING_RESPONSE),
            Self::Lines | Self::TlsLines => {
                let letter = |place| b'a' + (number as u64 >> (4 * place)) as u8 % 16;
                let mut line: [u8; MESSAGE] = std::array::from_fn(letter);
                line[MESSAGE - 1] = b'\n';
                exchange(&line, &line);
            }
            Self::WebSocket => {
                let length = MESSAGE as u8;
                exchange(&[FINAL_BINARY_FRAME, IS_MASKED | length], &[FINAL_BINARY_FRAME, length]);
                exchange(&MASK, &[]);
                let masked: [u8; MESSAGE] = std::array::from_fn(|at| message[at] ^ MASK[at % 4]);
                exchange(&masked, &message);
            }
        }
    }

    pub fn is_start_of(self, expected: &[u8], received: &[u8]) -> bool {
        if !matches!(self, Self::Axum | Self::AxumClose) {
            return expected.starts_with(received);
        }
        // With no early exit, this compiles to vector instructions.
        let agrees = |all, (&wanted, &got): (&u8, &u8)| all & ((wanted == got) | (wanted == b'?'));
        received.len() <= expected.len() && expected.iter().zip(received).fold(true, agrees)
    }
}
