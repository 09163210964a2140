//! Seeded properties of the request parser, which is compiled into this test.

#[path = "../../../kv/request.rs"]
#[allow(dead_code, reason = "the commands use the rest")]
mod request;

use fastrand::Rng;

use request::Parser;

type Arguments = Vec<Vec<u8>>;

/// Feeds `input` in pieces, as a connection would. Returns the requests, and the error.
fn parse(input: &[u8], mut piece: impl FnMut() -> usize) -> (Vec<Arguments>, Option<String>) {
    let (mut parser, mut requests, mut start, mut end) = (Parser::default(), Vec::new(), 0, 0);
    loop {
        match parser.parse(&input[start..end]) {
            Ok(Some(request)) => {
                requests.push(request.arguments.iter().map(|bytes| bytes.to_vec()).collect());
                start += request.length;
            }
            Ok(None) if end < input.len() => end = input.len().min(end + piece()),
            Ok(None) => return (requests, None),
            Err(error) => return (requests, Some(error)),
        }
    }
}

fn random_requests(rng: &mut Rng) -> (Vec<Arguments>, Vec<u8>) {
    let (mut requests, mut input) = (Vec::new(), Vec::new());
    for _ in 0..rng.usize(1..8) {
        let mut argument = |_| {
            let bytes = 0..rng.usize(..12);
            bytes.map(|_| *rng.choice(b"ab*$1-\r\n\0\xff\"'\\ ").unwrap()).collect::<Vec<u8>>()
        };
        let arguments: Arguments = (0..input.len() % 5 + 1).map(&mut argument).collect();
        if rng.bool() {
            input.extend(redis::pack_command(&arguments));
        } else {
            for argument in &arguments {
                input.extend(format!(" \"{}\"", argument.escape_ascii()).bytes());
            }
            input.extend(rng.choice(["\n", "\r\n", " \r\n"]).unwrap().bytes());
        }
        requests.push(arguments);
    }
    (requests, input)
}

#[test]
fn requests_parse_back_however_they_are_split() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let (requests, input) = random_requests(&mut rng);
        assert_eq!(parse(&input, || rng.usize(1..9)), (requests, None), "seed {seed}");
    }
}

#[test]
fn damaged_input_gives_one_result_however_it_is_split() {
    let mut errors = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let (_, mut input) = random_requests(&mut rng);
        let position = rng.usize(..input.len());
        input[position] = *rng.choice(b"*$9-\r\n\"\\x").unwrap();
        let whole = parse(&input, || input.len());
        assert_eq!(parse(&input, || 1), whole, "seed {seed}");
        errors += usize::from(whole.1.is_some());
    }
    assert!(errors > 200);
}

/// If the parser began again with each piece, this would take hours.
#[test]
fn a_request_of_many_small_pieces_parses_in_linear_time() {
    let arguments = vec![b"x".to_vec(); 300_000];
    let input = redis::pack_command(&arguments);
    let parsed = crate::common::with_time_limit("parsing".into(), move || parse(&input, || 7));
    assert!(parsed == (vec![arguments], None));
}

#[test]
fn the_log_takes_a_command_that_grew_past_the_limit_on_requests() {
    let start = format!("*1\r\n${}\r\n", request::MAX_REQUEST);
    assert!(Parser::default().parse(start.as_bytes()).is_err());
    assert!(matches!(Parser::for_log().parse(start.as_bytes()), Ok(None)));
}
