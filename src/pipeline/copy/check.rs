//! What `binrelay check` looks at on the server that a pipeline copies from.

use anyhow::Result;

use super::{Catalog, Snapshot, mysql, source};
use crate::config::{self, CopyFrom};
use crate::status::pipeline::Finding;
use crate::tables::grants::Reach;
use crate::tables::session::{Refusal, Session};

pub(in crate::pipeline) fn check(pipeline: &config::Pipeline, copy: &CopyFrom) -> Vec<Finding> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let findings = runtime.map_err(Into::into).and_then(|it| it.block_on(look(pipeline, copy)));
    findings.unwrap_or_else(|error| {
        let fix = match Refusal::is_denial(&error) {
            true => format!("grant that to {}", copy.source.user),
            false => "check `copy_from`, and that its server is up".into(),
        };
        vec![Finding { fatal: true, problem: format!("{error:#}"), fix }]
    })
}

async fn look(pipeline: &config::Pipeline, copy: &CopyFrom) -> Result<Vec<Finding>> {
    let mut session = Snapshot::connect(&source(copy)).await?;
    let catalog = Catalog::read(&mut session, pipeline).await?;
    let warning = |problem, fix| Finding { fatal: false, problem, fix };
    let mut findings = Vec::new();
    let mut left_out = catalog.left_out.clone();
    // The output's own check reports a target that is down.
    if let config::Output::Mysql(output) = &pipeline.output
        && let Ok(mut target) = Session::open(&mysql::target(output)).await
    {
        left_out.extend(catalog.tables.iter().flat_map(|each| each.doubts(true)));
        let obstacles =
            mysql::objects::obstacles(&mut target, &output.target.user, &catalog.objects);
        left_out.extend(obstacles.await?.iter().map(|(what, fix)| format!("{what}; {fix}")));
        target.close().await;
    }
    for left_out in &left_out {
        let (what, fix) = left_out.split_once("; ").unwrap_or((left_out, "create it yourself"));
        findings.push(warning(format!("the copy may leave out {what}"), fix.into()));
    }
    for each in &catalog.tables {
        let name = &each.table.name;
        session.run(&format!("SELECT * FROM {} LIMIT 0", name.quoted())).await?;
        if !catalog.grants.give("LOCK TABLES", Reach::AllOf(&name.database)) {
            let fix = format!("GRANT LOCK TABLES ON {}.* TO {}", name.database, copy.source.user);
            let finding = match each.table.transactional {
                true => warning("a busy source may give the copy no moment to start".into(), fix),
                false => Finding {
                    fatal: true,
                    problem: format!(
                        "{name} has no transactions, so it must be locked to be copied"
                    ),
                    fix,
                },
            };
            findings.extend((!findings.contains(&finding)).then_some(finding));
        }
    }
    session.close().await;
    Ok(findings)
}
