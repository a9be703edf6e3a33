//! The manual must say what the product does.

use crate::postgres_server::Postgres;
use crate::project::*;
use crate::support::*;
use crate::writer_support::Serving;

#[test]
fn the_readme_example_gives_three_verdicts_on_the_systems_zlib() {
    let desk = Desk::new();
    let line = format!("check {}/examples/zlib/claims.toml", repository().display());
    let report = desk.json(&format!("{line} --run"), 10);
    let [passed, failed, unknown, _] = list(&report["claims"]) else {
        panic!("four claims")
    };
    assert_eq!(
        [&passed["status"], &passed["inputs"]["observed"]],
        ["pass", "4294967296"]
    );
    assert_eq!(
        (
            &failed["counterexample"]["args"],
            &failed["counterexample"]["smallest"]
        ),
        (&json!(["33554432"]), &json!(true))
    );
    assert_eq!(
        (&unknown["status"], &report["next"]["unknown"]),
        (&json!("unknown"), &unknown["unknown"]["id"])
    );
    assert!(desk.onus(&line).stdout.lines().count() <= 24);
}

fn help_of(desk: &Desk, command: &str, page: &mut String) {
    let help = desk.onus(&format!("{command} --help")).exits(0).stdout;
    let (start, rest) = help.split_once("\nEverywhere:").unwrap();
    let own = if command.is_empty() {
        help.clone()
    } else {
        format!(
            "{start}\nExample:{}",
            rest.split_once("\nExample:").unwrap().1
        )
    };
    let lines: Vec<_> = own.trim_end().lines().map(str::trim_end).collect();
    *page += &format!("\n## onus{command}\n\n```text\n{}\n```\n", lines.join("\n"));
    let lists = start.split("\n\n").filter(|list| {
        if command.is_empty() {
            list.contains(":\n")
        } else {
            list.starts_with("Commands:")
        }
    });
    let listed = lists.flat_map(|list| list.lines().skip(1));
    for name in listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
    {
        if command != " inspect" {
            help_of(desk, &format!("{command} {name}"), page);
        }
    }
}

#[test]
fn the_command_reference_is_current() {
    let mut page =
        "# Commands\n\nGenerated from `--help` by `UPDATE_DOCS=1 cargo test manual`.\n".to_owned();
    help_of(&Desk::new(), "", &mut page);
    let path = repository().join("docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "run UPDATE_DOCS=1 cargo test manual"
    );
}

/// The lines of each `sh` block.
fn commands_in(page: &str) -> Vec<&str> {
    page.split("```sh\n")
        .skip(1)
        .flat_map(|block| block.split("```").next().unwrap().lines())
        .collect()
}

/// An example exits 0 unless its comment says otherwise, as in `# exit 10: one claim is wrong`.
fn exit_code_of(line: &str) -> i32 {
    let Some((_, rest)) = line.split_once("# exit ") else {
        return 0;
    };
    rest.split(|c: char| !c.is_ascii_digit())
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

/// Runs the pages' commands in order, in one project. Only what names something of the reader's own is replaced.
fn follow(pages: &[std::path::PathBuf]) {
    // These have tests of their own: the README's above, the incident's, and `.ci/run` itself.
    const ELSEWHERE: [&str; 4] = ["cargo ", ".ci/", "examples/incident/run", "bench/run.py"];
    let (desk, mut server) = (project(), None);
    let action = desk.json("action delete_invoice", 0)["id"].take();
    desk.write("kept-elsewhere", desk.onus("checkpoint").exits(0).stdout);
    let decompiled =
        desk.json("record checksum.c --from ghidra --target libfoo.so", 0)["evidence_id"].take();
    desk.onus("call libfoo.so checksum 1").exits(0);
    let own = [
        ("0x72f0", address_in_parse_header(&desk, "")),
        ("0x7314", address_in_parse_header(&desk, "[rdi+0x8]")),
        ("act_5b0e6f1c22d7", text(&action).to_owned()),
        ("ev_4c1d09a7be52", text(&decompiled).to_owned()),
    ];
    for page in pages {
        let page_text = std::fs::read_to_string(page).unwrap();
        for line in commands_in(&page_text)
            .into_iter()
            .filter(|line| !ELSEWHERE.iter().any(|start| line.starts_with(start)))
        {
            let mut line = own.iter().fold(line.to_owned(), |line, (shown, real)| {
                line.replace(shown, real)
            });
            if line.contains("postgres://") {
                line = line.replace(
                    "postgres://owner@db.example/onus",
                    &server.insert(Postgres::start()).url("owner"),
                );
            }
            let mut shell = desk.command("sh");
            shell
                .args(["-c", &format!("exec {line}")])
                .env("PATH", path_with_onus());
            if line.starts_with("onus view") {
                Serving::start(&mut shell, 1);
                continue;
            }
            let ran = Ran::of(&mut shell);
            let is_as_shown = ran.code == exit_code_of(&line) && !ran.stderr.contains("error");
            assert!(
                is_as_shown,
                "{}: {line}\nexit {}\n{}{}",
                page.display(),
                ran.code,
                ran.stdout,
                ran.stderr
            );
        }
    }
}

fn pages_in(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let listed = folder
        .read_dir()
        .into_iter()
        .flatten()
        .map(|file| file.unwrap().path());
    listed
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .collect()
}

#[test]
fn every_command_that_the_manual_shows_runs() {
    let pages = pages_in(&repository().join("docs"));
    assert!(pages.len() > 10);
    pages
        .into_iter()
        .chain([repository().join("README.md")])
        .for_each(|page| follow(&[page]));
}

#[test]
fn every_command_that_a_skill_shows_runs() {
    let desk = Desk::new();
    desk.onus("skill install --dir skills").exits(0);
    for job in ["behaviour", "offsets", "audit", "lab", "attribution"] {
        let skill = desk.path(&format!("skills/onus-{job}"));
        let main = std::fs::read_to_string(skill.join("SKILL.md")).unwrap();
        assert!(
            main.starts_with(&format!("---\nname: onus-{job}\ndescription: "))
                && main.contains("get approval")
        );
        assert!(!commands_in(&main).is_empty());
        follow(&[pages_in(&skill), pages_in(&skill.join("references"))].concat());
    }
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    for page in pages_in(&repository().join("docs"))
        .into_iter()
        .chain([repository().join("README.md")])
    {
        let page_text = std::fs::read_to_string(&page).unwrap();
        let links = page_text
            .split("](")
            .skip(1)
            .map(|rest| rest.split([')', '#']).next().unwrap());
        for link in links.filter(|link| !link.contains(':')) {
            assert!(
                page.with_file_name(link).exists(),
                "{}: {link}",
                page.display()
            );
        }
    }
}
