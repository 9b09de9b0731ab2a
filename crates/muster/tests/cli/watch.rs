//! `ps`, `top`, `stacks`, `doctor`, `--stats` and `--report`.

use crate::support::{Library, MUSTER, Run, Scratch, Started, Terminal, comes_true, script_path};
use serde_json::Value;

/// Gives the launch with its ID, once all its ranks have printed a line to `out`.
fn launch(scratch: &Scratch, ranks: usize, words: &[&str]) -> (Started, String) {
    scratch.write("out", "");
    let started = scratch.command(MUSTER).args(["run", "-o", "out", "-n", &ranks.to_string()]).args(words).started();
    assert!(comes_true(|| scratch.read("out").lines().count() == ranks));
    let id = started.child.id().to_string();
    (started, id)
}

fn end(scratch: &Scratch, (started, id): (Started, String)) {
    scratch.shell(&format!("kill {id}"));
    scratch.shell(&format!("kill -CONT {id}"));
    started.finish().ended_with(143);
}

#[test]
fn ps_lists_a_launch_while_it_runs_or_is_suspended() {
    let scratch = Scratch::new();
    let running = launch(&scratch, 3, &["sh", "-c", "echo '\x1b'; exec sleep 999"]);
    let id = running.1.clone();
    let listed = || {
        let all: Value = serde_json::from_str(&scratch.muster(&["ps", "--json"]).succeeded().stdout).unwrap();
        all["launches"].as_array().unwrap().iter().find(|launch| launch["id"] == id.parse::<u32>().unwrap()).cloned()
    };
    let launch = listed().unwrap();
    assert_eq!(
        [&launch["state"], &launch["ranks"], &launch["hosts"]].map(Value::to_string),
        ["\"running\"", "3", "\"localhost\""]
    );
    let table = scratch.muster(&["ps"]).stdout;
    assert!(table.contains("muster run -o out -n 3 sh -c ") && !table.contains('\x1b'), "{table}");
    scratch.shell(&format!("kill -TSTP {id}"));
    assert!(comes_true(|| listed().unwrap()["state"] == "suspended"));
    scratch.muster(&["stacks", &id]).ended_with(2).said("is suspended");
    end(&scratch, running);
    assert_eq!(listed(), None);
    scratch.muster(&["top", &id]).ended_with(2).said("you have no launch");
}

#[test]
fn top_fits_the_terminal_scrolls_and_ends_with_the_launch() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    let rank =
        format!("echo up; case $MUSTER_RANK in 0) exec ./hello;; *) exec sleep 999;; esac # {}", "long ".repeat(40));
    let running = launch(&scratch, 60, &["sh", "-c", &rank]);
    let terminal = Terminal::open(&scratch, 80);
    terminal.enter(&format!("$MUSTER top {}", running.1));
    let screen = terminal.shows("in a fence");
    assert!(screen.lines().next().unwrap().ends_with('…') && screen.contains("1-44 of 60"), "{screen}");
    terminal.press("Space");
    terminal.shows("  59  localhost");
    terminal.tmux(&["resize-window", "-x", "200", "-y", "70"]);
    terminal.shows("esac # long long");
    end(&scratch, running);
    terminal.shows("It has ended.\nready>");
}

#[test]
fn top_sorts_a_pools_jobs_and_follows_the_log_of_one() {
    let scratch = Scratch::new();
    scratch.write("cluster", "NodeName=localhost CPUs=4\n");
    let terminal = Terminal::open(&scratch, 80);
    terminal.enter(&format!("$MUSTER pool start --cluster cluster -- bash {}", script_path("cli/top_of_talking_jobs")));
    let order = |screen: String| ["small", "large", "held"].map(|name| screen.find(&format!("  {name}\n")).unwrap());
    assert!(order(terminal.shows("q quit")).is_sorted());
    (0..4).for_each(|_| terminal.press("Right"));
    let [small, large, held] = order(terminal.shows("CPUS▼"));
    assert!(large < small && small < held);
    terminal.press("Enter");
    assert!(terminal.shows("\nbegins \\u{1b}[2J\n").starts_with("The output of job 2\n"));
    scratch.write("go", "");
    terminal.shows("\n100\n");
    terminal.press("Home");
    terminal.shows("begins");
    ["q", "r", "Enter"].into_iter().for_each(|key| terminal.press(key));
    terminal.shows("the job has not started");
    terminal.press("C-c");
    terminal.shows("3 cancelled");
}

#[test]
fn stacks_merge_with_either_debugger_and_behind_a_wrapper() {
    let scratch = Scratch::new();
    Library::DebianMpich4.compile(&scratch, "deadlock");
    // eu-stack is preferred, so a script of that name stands in for a machine that has only gdb.
    scratch.install("ranks/gdb_as_eu_stack", "gdb-only/eu-stack");
    let only_gdb = format!("{}:/usr/bin:/bin", scratch.path("gdb-only").display());
    for path in ["/usr/bin:/bin", &only_gdb] {
        let started =
            scratch.command(MUSTER).env("PATH", path).args(["run", "-n3", "sh", "-c", "./deadlock; true"]).started();
        let id = started.child.id().to_string();
        assert!(comes_true(|| scratch
            .muster(&["stacks", &id])
            .stdout
            .starts_with("ranks 0-1 in MPI_Barrier, rank 2 in read\n")));
        end(&scratch, (started, id));
    }
}

#[test]
fn a_time_limit_shows_the_stacks_first() {
    let ran = Scratch::new().muster(&["run", "-n2", "--time=1s", "--stacks", "sleep", "999"]).ended_with(124);
    ran.said("muster: at the time limit: ranks 0-1 in clock_nanosleep\n").said("the time limit of 1s has passed");
}

#[test]
fn stats_and_the_report_find_the_busy_and_the_large_rank() {
    let scratch = Scratch::new();
    let large = "import time; held = bytearray(b'x') * (200 << 20)\nwhile time.process_time() < 0.5: pass\nexit(3)";
    let ran = scratch.muster(&["run", "--stats", "--report", "run.json", "sleep", "999", ":", "python3", "-c", large]);
    ran.ended_with(3).said(" s for 2 ranks\n").said(" MiB in rank 1\n").said(" s in rank 0 to ");
    let report: Value = serde_json::from_str(&scratch.read("run.json")).unwrap();
    let (first, second) = (&report["ranks"][0], &report["ranks"][1]);
    assert!(report["status"] == 3 && report["imbalance"].as_f64() > Some(0.9), "{report}");
    assert!(first["signal"] == "SIGTERM" && first["stopped"] == true && second["stopped"] == false, "{report}");
    assert!(second["peak_bytes"].as_u64() > Some(200 << 20) && second["cpu_seconds"].as_f64() >= Some(0.5), "{report}");
    scratch
        .muster(&["run", "--report", "absent/run.json", "touch", "started"])
        .ended_with(2)
        .said("cannot write the report");
    assert!(!scratch.path("started").exists());
}

#[test]
fn the_doctor_names_the_library_and_what_would_go_wrong() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    let shown = scratch.muster(&["doctor", "./hello"]).succeeded().stdout;
    assert!(shown.contains("it uses Open MPI, from /") && shown.contains("wired up with pmix"), "{shown}");
    Library::DebianMpich4.compile(&scratch, "hello");
    let shown = scratch.shell("MUSTER_MPI=pmix prlimit --nofile=30 $MUSTER doctor ./hello").ended_with(1).stdout;
    for text in ["it uses MPICH", "PROBLEM  it speaks pmi1, but", "PROBLEM  open files: 30", "fix: raise 'nofile'"] {
        assert!(shown.contains(text), "{text} is not in:\n{shown}");
    }
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn the_doctor_knows_mpichs_descendants_and_mpi4py() {
    let scratch = Scratch::new();
    let uses = |program: std::path::PathBuf, name: &str| {
        let shown = scratch.command(MUSTER).arg("doctor").arg(program).ran().succeeded().stdout;
        assert!(shown.contains(&format!("it uses {name}, ")), "{shown}");
    };
    uses(Library::Mvapich.compile(&scratch, "hello"), "MVAPICH");
    uses(Library::Intel.compile(&scratch, "hello"), "Intel MPI");
    uses(Library::Mpich5.prefix().join("bin/python"), "MPICH");
    uses(Library::OpenMpi5.prefix().join("bin/python"), "Open MPI");
}

#[test]
fn top_shows_a_pools_jobs_and_cores() {
    let scratch = Scratch::new();
    let shown = scratch.run_script("cli/top_of_a_pool", &[]).stdout;
    let row = |id: &str| {
        shown.lines().map(|line| Vec::from_iter(line.split_whitespace())).find(|row| row.len() > 2 && row[0] == id)
    };
    let first = row("1").unwrap_or_else(|| panic!("{shown}"));
    assert!(first[1] == "running" && first[4] != "0%" && first[5].parse::<u32>().unwrap() >= 300, "{shown}");
    assert!(row("2").unwrap()[1] == "pending" && shown.contains("localhost  █"), "{shown}");
}
