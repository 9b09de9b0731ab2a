//! `--multi-prog`: the ranks of one app run several programs.

use super::Refusal;
use muster_model::{AppId, Plan, Program, Request};

/// Gives each rank the program that the request lists for it, if it lists any.
pub fn assign_programs(plan: Plan, request: &Request) -> Result<Plan, Refusal> {
    let programs = &request.resources.programs_by_rank;
    if programs.is_empty() {
        return Ok(plan);
    }
    let rest = programs.iter().position(|program| program.listed_ranks.is_empty()).map(|at| AppId(at as u32));
    let mut apps = vec![rest; plan.map.size() as usize];
    for (app, program) in (0..).map(AppId).zip(programs) {
        for &(first, last) in &program.listed_ranks {
            let room = apps.len() as u64;
            apps.get_mut(first as usize..=last as usize)
                .ok_or(Refusal::NoRoom { tasks: u64::from(last) + 1, room })?
                .fill(Some(app));
        }
    }
    let ranks =
        plan.map.nodes().zip(apps).zip(0..).map(|((node, app), rank)| Ok((node, app.ok_or(Refusal::NoProgram(rank))?)));
    let map = ranks.collect::<Result<_, Refusal>>()?;
    let env = plan.programs[0].env.clone();
    let with_variables = |program: &Program| Program { env: env.clone(), ..program.clone() };
    Ok(Plan { map, programs: programs.iter().map(with_variables).collect(), ..plan })
}
