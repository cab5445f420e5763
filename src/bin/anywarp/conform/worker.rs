//! A child process that answers questions, and may crash or hang at any time.
//!
//! Each question and answer is a line of JSON. Kernels and drivers print too, so an answer has a mark.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::output::say;

const MARK: &str = "anywarp answers: ";
/// How much of a worker's standard error goes with a crash.
const LAST_LINES: usize = 12;

/// The child's side.
pub fn send_answer(answer: &impl Serialize) -> io::Result<()> {
    say!("\n{MARK}{}", serde_json::to_string(answer)?)
}

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub enum Silence {
    #[error("it did not end in {} s", .0.as_secs())]
    Hung(Duration),
    #[error("{0}")]
    Crashed(String),
}

/// Dropping it ends the process.
pub struct Worker {
    child: Child,
    questions: ChildStdin,
    answers: Receiver<Vec<u8>>,
    complaints: File,
}

impl Worker {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let complaints = tempfile::tempfile()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(complaints.try_clone()?);
        let mut child = command.spawn()?;
        let questions = child.stdin.take().expect("it is piped");
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n');
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            let marked = |line: Vec<u8>| Some(line.strip_prefix(MARK.as_bytes())?.to_vec());
            lines.map_while(Result::ok).filter_map(marked).try_for_each(|it| sender.send(it))
        });
        Ok(Self { child, questions, answers, complaints })
    }

    pub fn ask<T: DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
        patience: Duration,
    ) -> Result<T, Silence> {
        let line = serde_json::to_string(question).map_err(io::Error::from);
        match line.and_then(|line| writeln!(self.questions, "{line}")) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Silence::Crashed(format!("cannot send the case: {error}")))
            }
            _ => self.answer(patience),
        }
    }

    pub fn answer<T: DeserializeOwned>(&mut self, patience: Duration) -> Result<T, Silence> {
        match self.answers.recv_timeout(patience) {
            Ok(line) => serde_json::from_slice(&line)
                .map_err(|error| Silence::Crashed(format!("its answer is garbled: {error}"))),
            Err(RecvTimeoutError::Timeout) => Err(Silence::Hung(patience)),
            Err(RecvTimeoutError::Disconnected) => {
                Err(Silence::Crashed(self.last_words().unwrap_or_else(|error| error.to_string())))
            }
        }
    }

    fn last_words(&mut self) -> io::Result<String> {
        let status = self.child.wait()?;
        let mut bytes = Vec::new();
        self.complaints.rewind()?;
        self.complaints.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        let last = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
        Ok(format!("the process ended with {status}\n{last}").trim_end().to_owned())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // These fail only if the process has gone already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn shell(script: &str) -> Worker {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Worker::start(command).unwrap()
    }

    #[test]
    fn a_crash_is_reported_with_its_last_words() {
        let script = "read x; echo noise; echo \"anywarp answers: $x\"; read x; echo oops >&2";
        let mut worker = shell(&format!("{script}; kill -KILL $$"));
        assert_eq!(worker.ask::<u32>(&7, PATIENCE).unwrap(), 7);
        let Err(Silence::Crashed(why)) = worker.ask::<u32>(&8, PATIENCE) else { panic!() };
        assert!(why.contains("SIGKILL") && why.ends_with("oops"), "{why}");
        assert!(matches!(worker.ask::<u32>(&9, PATIENCE), Err(Silence::Crashed(_))));
    }
}
