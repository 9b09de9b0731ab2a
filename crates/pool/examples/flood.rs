//! `flood FOLDER COUNT` submits COUNT different jobs over one connection, for the benchmark, which cannot wait for a
//! million runs of `muster submit`.

use muster_io::Connection;
use muster_pool::folder::Folder;
use muster_pool::protocol::{Ask, Reply};
use muster_pool::submission::Submission;
use std::error::Error;

const UNDER_WAY: u32 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, count] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: flood FOLDER COUNT".into());
    };
    let (folder, count) = (Folder::new(folder.as_ref())?, count.parse::<u32>()?);
    let mut pool = Connection::to(&folder.controller().ok_or("the pool is not running")?, &folder.state())?;
    for number in 0..count + UNDER_WAY {
        if number < count {
            let words = format!("submit -n 2 -t 10 ./simulate --input case-{number:07}.dat ").replace(' ', "\0");
            let (environment, folder) = (b"PATH=/usr/bin:/bin\0"[..].into(), b"/"[..].into());
            let submission = Submission { words: words.as_bytes().into(), environment, folder, files: Vec::new() };
            pool.send(&Ask::Submit { submission, attach_token: None });
        }
        if number >= UNDER_WAY && !matches!(pool.receive()?, Reply::Submitted(_)) {
            return Err("a job was refused".into());
        }
    }
    Ok(())
}
