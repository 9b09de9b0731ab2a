//! `flood FOLDER COUNT` submits COUNT different jobs over one connection, for the benchmark, which cannot wait for a
//! million runs of `muster submit`.

use muster_api::{Client, Submit, Submitted};
use muster_model::{App, JobSpec};
use muster_pool::folder::Folder;
use std::error::Error;
use std::time::Duration;

const UNDER_WAY: u32 = 1000;

fn spec(number: u32) -> JobSpec {
    let mut app = App { count: Some(2), ..App::default() };
    app.program.argv = ["./simulate", "--input", &format!("case-{number:07}.dat")].map(Into::into).into();
    let mut spec = JobSpec { folder: "/".into(), ..JobSpec::default() };
    spec.environment.insert("PATH".into(), "/usr/bin:/bin".into());
    spec.request.apps.push(app);
    spec.request.supervision.time_limit = Some(Duration::from_secs(600));
    spec
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, count] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: flood FOLDER COUNT".into());
    };
    let folder = Folder::new(folder.as_ref())?;
    let count = count.parse::<u32>()?;
    let mut pool = Client::connect(&folder.controller().ok_or("the pool is not running")?, &folder.state())?;
    for number in 0..count + UNDER_WAY {
        if number < count {
            pool.send(&Submit { spec: Box::new(spec(number)), attach_token: None });
        }
        if number >= UNDER_WAY {
            pool.receive::<Submitted>()?;
        }
    }
    Ok(())
}
