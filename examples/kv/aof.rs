//! The append-only log. `docs/kv.md` has its format.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::commands;
use crate::db::Db;
use crate::reply::Reply;
use crate::request::Parser;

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

    /// A failure is final: after a failed fsync, a later one can succeed with the data lost.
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

    let mut log = Vec::new();
    (&file).take(file.metadata()?.len()).read_to_end(&mut log)?;
    let whole = replay(&log, db)?;
    if whole < log.len() {
        file.set_len(whole as u64)?;
        file.sync_data()?;
        let (path, torn) = (path.display(), log.len() - whole);
        eprintln!("kv: {path}: cut off a torn tail of {torn} bytes at offset {whole}");
    }
    Ok((file, whole as u64))
}

/// Returns where the last whole command ends.
fn replay(log: &[u8], db: &mut Db) -> Result<usize, String> {
    // After a power cut, blocks that were never written can read as zeros.
    let log = &log[..log.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let (mut parser, mut offset) = (Parser::for_log(), 0);
    while offset < log.len() {
        let damage = |cause: &str| {
            format!("the command at offset {offset} is damaged ({cause}); the file is unchanged")
        };
        let rest = &log[offset..];
        if rest[0] != b'*' {
            return Err(damage("it does not start with '*'"));
        }
        match parser.parse(rest).map_err(|error| damage(&error))? {
            Some(request) => {
                commands::replay(db, &request.arguments).map_err(|error| damage(&error))?;
                offset += request.length;
            }
            None if ends_with_a_command(rest) => {
                return Err(damage("its length runs over the commands that follow"));
            }
            None => break,
        }
    }
    Ok(offset)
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
