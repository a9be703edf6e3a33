//! The manual must say what the product does.

use crate::support::*;

#[test]
fn the_readme_example_gives_three_verdicts_on_the_systems_zlib() {
    let desk = Desk::new();
    let line = format!("check {}/examples/zlib/claims.toml", repository().display());
    let report = desk.json(&format!("{line} --run"), 10);
    let [passed, failed, unknown, _] = list(&report["claims"]) else { panic!("four claims") };
    assert_eq!([&passed["status"], &passed["inputs"]["observed"]], ["pass", "4294967296"]);
    assert_eq!(
        (&failed["counterexample"]["args"], &failed["counterexample"]["smallest"]),
        (&json!(["33554432"]), &json!(true))
    );
    assert_eq!((&unknown["status"], &report["next"]["unknown"]), (&json!("unknown"), &unknown["unknown"]["id"]));
    assert!(desk.onus(&line).stdout.lines().count() <= 24);
}

fn help_of(desk: &Desk, command: &str, page: &mut String) {
    let help = desk.onus(&format!("{command} --help")).exits(0).stdout;
    let own = if command.is_empty() { &help[..] } else { help.split("\nEverywhere:").next().unwrap() };
    let lines: Vec<_> = own.trim_end().lines().map(str::trim_end).collect();
    *page += &format!("\n## onus{command}\n\n```text\n{}\n```\n", lines.join("\n"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in
        listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).filter(|name| !["", "help"].contains(name))
    {
        if command != " inspect" {
            help_of(desk, &format!("{command} {name}"), page);
        }
    }
}

#[test]
fn the_command_reference_is_current() {
    let mut page = "# Commands\n\nGenerated from `--help` by `UPDATE_DOCS=1 cargo test manual`.\n".to_owned();
    help_of(&Desk::new(), "", &mut page);
    let path = repository().join("docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run UPDATE_DOCS=1 cargo test manual");
}
