use crate::support::*;

fn cargo_lock(packages: &[(&str, &str)]) -> String {
    packages
        .iter()
        .map(|(name, version)| format!("[[package]]\nname = \"{name}\"\nversion = \"{version}\"\n"))
        .collect()
}

fn advise(desk: &Desk, ecosystem: &str, name: &str, fixed: &str) {
    let range = json!({"type": "SEMVER", "events": [{"introduced": "0"}, {"fixed": fixed}]});
    desk.write(
        "osv/a.json",
        json!({"id": "X-1", "affected": [{"package": {"ecosystem": ecosystem, "name": name}, "ranges": [range]}]})
            .to_string(),
    );
}

#[test]
fn this_projects_own_lockfile_is_read() {
    let output = Desk::new().json(&format!("deps --repo {} --dep onus --dep absent", repository().display()), 0);
    assert_eq!(output["facts"][0]["detail"]["resolvedVersions"], json!([env!("CARGO_PKG_VERSION")]));
    assert_eq!(output["facts"][1]["detail"]["reason"], "absent_from_lockfile");
    assert_eq!(output["coverage"]["notEvaluated"][0]["kind"], "advisory");
}

#[test]
fn a_change_adds_removes_and_moves() {
    let desk = Desk::new();
    desk.commit("Start", &[("Cargo.lock", &cargo_lock(&[("gone", "1.0.0"), ("moved", "2.0.0"), ("same", "1.0.0")]))]);
    desk.commit("Update", &[("Cargo.lock", &cargo_lock(&[("moved", "1.9.0"), ("new", "1.0.0"), ("same", "1.0.0")]))]);
    let changes: Vec<_> = list(&desk.json("audit --base HEAD~", 0)["facts"])
        .iter()
        .filter_map(|fact| Some(fact["detail"]["change"].as_str()?.to_owned()))
        .collect();
    assert_eq!(changes, ["moved", "added", "unchanged", "removed"]);
    advise(&desk, "crates.io", "moved", "1.10.0");
    desk.onus("audit --base HEAD~ --advisories osv").exits(10).says("X-1 affects moved 1.9.0");
    desk.onus("deps --all --advisories osv --exit-code").exits(10);
    advise(&desk, "crates.io", "moved", "1.9.0");
    desk.onus("deps --all --advisories osv --exit-code").exits(0);
    desk.write("Cargo.lock", cargo_lock(&[("other", "1.0.0")]));
    assert_mentions(&desk.json("audit --base HEAD~", 0)["coverage"]["notEvaluated"], "manifest-not-head");
}

#[test]
fn what_is_not_known_is_not_clean() {
    let desk = Desk::new();
    desk.onus("deps --all").exits(2);
    desk.write("requirements.txt", "a==1.0\n");
    desk.onus("deps --all").exits(0);
    advise(&desk, "npm", "a", "2.0.0");
    desk.onus("deps --all --advisories osv").exits(2).says("no advisory about PyPI");
    desk.write("requirements.txt", "a>=1.0\n");
    desk.onus("deps --all").exits(2).says("no exact version");
    desk.write("Cargo.lock", "[[package]\n");
    desk.onus("deps --lockfile Cargo.lock --all").exits(2).says("Cargo.lock:1");
}

#[test]
fn included_requirements_are_followed() {
    let desk = Desk::new();
    desk.write("requirements-dev.txt", "-r requirements.txt\nb==1.0\n");
    desk.onus("deps --lockfile requirements-dev.txt --all").exits(2).says("cannot read requirements.txt");
    desk.write("requirements.txt", "-r ./more/base.txt\n");
    desk.write("more/base.txt", "-r ../requirements-dev.txt\na==1.0\n");
    desk.onus("deps --lockfile requirements-dev.txt --all").exits(0);
    advise(&desk, "PyPI", "a", "2.0.0");
    desk.onus("deps --lockfile requirements-dev.txt --all --advisories osv --exit-code").exits(10);
    desk.onus("deps --all --advisories osv --exit-code").exits(10);
    desk.write("more/base.txt", "-r ../../outside.txt\n");
    desk.onus("deps --all").exits(2).says("no exact version");
}
