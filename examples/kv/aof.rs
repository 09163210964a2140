//! The append-only log. `docs/kv.md` has its format.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::commands;
use crate::db::Db;
use crate::reply::Reply;
use crate::request::Parser;

/// How much of the log is read at a time.
const CHUNK: u64 = 64 << 10;

pub struct Aof {
    file: File,
    path: PathBuf,
    /// How much of the file has been committed.
    length: u64,
    failure: Option<String>,
    pub fsyncs: u64,
}

impl Aof {
    /// Loads the log into `db`, which from then on keeps a journal for it.
    pub fn open(path: &Path, db: &mut Db) -> Result<Self, String> {
        let (file, length) =
            load(path, db).map_err(|error| format!("{}: {error}", path.display()))?;
        db.journal = Some(Reply::default());
        Ok(Self { file, path: path.into(), length, failure: None, fsyncs: 0 })
    }

    /// Once it has failed it always fails, because a later fsync could succeed with the data lost.
    pub fn commit(&mut self, journal: &mut Reply) -> Result<(), String> {
        if self.failure.is_none()
            && let Err(error) = self.append(journal.as_bytes())
        {
            // If this fails too, the next start cuts off the torn command.
            let _ = self.file.set_len(self.length);
            self.failure = Some(format!("cannot write to {}: {error}", self.path.display()));
        }
        journal.clear();
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn append(&mut self, commands: &[u8]) -> io::Result<()> {
        if !commands.is_empty() {
            self.file.write_all(commands)?;
            self.file.sync_data()?;
            self.length += commands.len() as u64;
            self.fsyncs += 1;
        }
        Ok(())
    }
}

fn load(path: &Path, db: &mut Db) -> Result<(File, u64), Box<dyn Error>> {
    let file = File::options().read(true).append(true).create(true).open(path)?;
    file.try_lock().map_err(|error| format!("is another server using it? {error}"))?;
    // A new file is durable only once its folder is.
    File::open(path.canonicalize()?.parent().unwrap_or(path))?.sync_all()?;

    let length = file.metadata()?.len();
    let whole = replay((&file).take(end_of_data(&file, length)?), db)?;
    if whole < length {
        file.set_len(whole)?;
        file.sync_data()?;
        let (path, torn) = (path.display(), length - whole);
        crate::log(format_args!("{path}: cut off a torn tail of {torn} bytes at offset {whole}"));
    }
    Ok((file, whole))
}

/// After a power cut, blocks that were never written can read as zeros.
fn end_of_data(file: &File, mut end: u64) -> io::Result<u64> {
    while end > 0 {
        let start = end.saturating_sub(CHUNK);
        let mut chunk = vec![0; (end - start) as usize];
        file.read_exact_at(&mut chunk, start)?;
        match chunk.iter().rposition(|&byte| byte != 0) {
            Some(last) => return Ok(start + last as u64 + 1),
            None => end = start,
        }
    }
    Ok(0)
}

/// Returns where the last whole command ends. It holds one command and one chunk at a time.
fn replay(mut log: impl Read, db: &mut Db) -> Result<u64, Box<dyn Error>> {
    let (mut parser, mut offset) = (Parser::for_log(), 0);
    let (mut window, mut replayed) = (Vec::new(), 0);
    loop {
        let damage = |cause: &str| {
            format!("the command at offset {offset} is damaged ({cause}); the file is unchanged")
        };
        let rest = &window[replayed..];
        if rest.first().is_some_and(|&first| first != b'*') {
            return Err(damage("it does not start with '*'").into());
        }
        if let Some(request) = parser.parse(rest).map_err(|error| damage(&error))? {
            commands::replay(db, &request.arguments).map_err(|error| damage(&error))?;
            replayed += request.length;
            offset += request.length as u64;
            continue;
        }
        window.drain(..mem::take(&mut replayed));
        if log.by_ref().take(CHUNK).read_to_end(&mut window)? == 0 {
            return match ends_with_a_command(&window) {
                true => Err(damage("its length runs over the commands that follow").into()),
                false => Ok(offset),
            };
        }
    }
}

/// A damaged length also runs past the end of the file, and cutting there would lose
/// acknowledged writes. Unlike a torn tail, it leaves the last command whole.
fn ends_with_a_command(tail: &[u8]) -> bool {
    // The last command's own values may hold a few false starts.
    memchr::memmem::rfind_iter(tail, b"\r\n*").take(64).any(|line_end| {
        let (last, mut parser) = (&tail[line_end + 2..], Parser::default());
        matches!(parser.parse(last), Ok(Some(request)) if request.length == last.len())
    })
}
