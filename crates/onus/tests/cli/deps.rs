use crate::support::*;

fn cargo_lock(packages: &[(&str, &str)]) -> String {
    packages
        .iter()
        .map(|(name, version)| {
            format!(
                "[[package]]\nname = \"{name}\"\nversion = \"{version}\"\nsource = \"registry+x\"\n"
            )
        })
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
    // The checkout itself may hold other lockfiles, which an installer left under `target`.
    let desk = Desk::new();
    for file in ["Cargo.toml", "Cargo.lock"] {
        desk.write(file, std::fs::read(repository().join(file)).unwrap());
    }
    let output = desk.json("deps --dep onus --dep absent", 0);
    assert_eq!(
        output["facts"][0]["detail"]["resolvedVersions"],
        json!([env!("CARGO_PKG_VERSION")])
    );
    assert_eq!(
        output["facts"][1]["detail"]["reason"],
        "absent_from_lockfile"
    );
    assert_eq!(output["coverage"]["notEvaluated"][0]["kind"], "advisory");
}

#[test]
fn a_change_adds_removes_and_moves() {
    let desk = Desk::new();
    desk.commit(
        "Start",
        &[(
            "Cargo.lock",
            &cargo_lock(&[("gone", "1.0.0"), ("moved", "2.0.0"), ("same", "1.0.0")]),
        )],
    );
    desk.commit(
        "Update",
        &[(
            "Cargo.lock",
            &cargo_lock(&[("moved", "1.9.0"), ("new", "1.0.0"), ("same", "1.0.0")]),
        )],
    );
    let changes: Vec<_> = list(&desk.json("audit --base HEAD~", 0)["facts"])
        .iter()
        .filter_map(|fact| Some(fact["detail"]["change"].as_str()?.to_owned()))
        .collect();
    assert_eq!(changes, ["moved", "added", "unchanged", "removed"]);
    advise(&desk, "crates.io", "moved", "1.10.0");
    desk.onus("audit --base HEAD~ --advisories osv")
        .exits(10)
        .says("X-1 affects moved 1.9.0");
    desk.onus("deps --all --advisories osv").exits(10);
    desk.onus("deps --all --advisories osv --exit-code=false")
        .exits(0);
    desk.onus("audit --base HEAD~ --advisories osv --exit-code=false")
        .exits(0);
    advise(&desk, "crates.io", "moved", "1.9.0");
    desk.onus("deps --all --advisories osv --exit-code")
        .exits(0);
    desk.write("Cargo.lock", cargo_lock(&[("other", "1.0.0")]));
    assert_mentions(
        &desk.json("audit --base HEAD~", 0)["coverage"]["leftOut"],
        "manifest-not-head",
    );
}

#[test]
fn what_is_not_known_is_not_clean() {
    let desk = Desk::new();
    desk.onus("deps --all").exits(2);
    desk.write("requirements.txt", "a==1.0\n");
    desk.onus("deps --all").exits(0);
    advise(&desk, "npm", "a", "2.0.0");
    desk.onus("deps --all --advisories osv")
        .exits(2)
        .says("no advisory about PyPI");
    desk.write("requirements.txt", "a>=1.0\n");
    desk.onus("deps --all").exits(2).says("no exact version");
    desk.write("Cargo.lock", "[[package]\n");
    desk.onus("deps --lockfile Cargo.lock --all")
        .exits(2)
        .says("Cargo.lock:1");
}

#[test]
fn included_requirements_are_followed() {
    let desk = Desk::new();
    desk.write("requirements-dev.txt", "-r requirements.txt\nb==1.0\n");
    desk.onus("deps --lockfile requirements-dev.txt --all")
        .exits(2)
        .says("requirements.txt: there is no such file");
    desk.write("requirements.txt", "-r ./more/base.txt\n");
    desk.write("more/base.txt", "-r ../requirements-dev.txt\na==1.0\n");
    desk.onus("deps --lockfile requirements-dev.txt --all")
        .exits(0);
    advise(&desk, "PyPI", "a", "2.0.0");
    desk.onus("deps --lockfile requirements-dev.txt --all --advisories osv --exit-code")
        .exits(10);
    desk.onus("deps --all --advisories osv --exit-code")
        .exits(10);
    desk.write("more/base.txt", "-r ../../outside.txt\n");
    desk.onus("deps --all")
        .exits(2)
        .says("more/base.txt:1: this includes something other than a list in the project");
}

#[test]
fn lockfiles_are_found_in_subfolders_and_what_is_left_out_is_listed() {
    for in_git in [false, true] {
        let desk = Desk::new();
        advise(&desk, "PyPI", "a", "2.0.0");
        for name in [
            "tests/requirements.txt",
            "web/node_modules/x/requirements.txt",
        ] {
            desk.write(name, "a==1.0\n");
        }
        desk.write("requirements.txt", "b==1.0\n");
        if in_git {
            desk.commit(
                "Start",
                &[
                    (".gitignore", "build\nrequirements-local.txt\n"),
                    ("build/requirements.txt", "a==1.0\n"),
                ],
            );
            desk.onus("deps --all --advisories osv")
                .exits(0)
                .says("git ignores the folders of build/requirements.txt");
        }
        desk.onus("deps --all --advisories osv")
            .exits(0)
            .says("- tests/requirements.txt belongs to a test");
        desk.write("src/fuzzysearch/main.py", "");
        desk.write("src/fuzzysearch/requirements-local.txt", "a==1.0\n");
        desk.onus("deps --all --advisories osv")
            .exits(10)
            .says("in src/fuzzysearch/requirements-local.txt");
        desk.onus("deps --all --advisories osv --repo src")
            .exits(10)
            .says("in fuzzysearch/requirements-local.txt");
    }
}

#[test]
fn what_a_manifest_declares_must_be_locked() {
    for (manifest, declaring, lockfile, empty, full) in [
        (
            "package.json",
            r#"{"dependencies": {"a": "^1", "me": "workspace:*"}}"#,
            "yarn.lock",
            "",
            "a@^1:\n  version \"1.0.0\"\n",
        ),
        (
            "Cargo.toml",
            "dependencies.b = { package = 'a', version = '1' }",
            "Cargo.lock",
            "version = 4",
            &cargo_lock(&[("a", "1.0.0")]),
        ),
        (
            "pyproject.toml",
            "project.dependencies = ['A>=1', 'w; os_name == \"nt\"']",
            "requirements.txt",
            "# none",
            "a==1.0",
        ),
    ] {
        let desk = Desk::new();
        desk.write(manifest, declaring);
        desk.write(lockfile, empty);
        desk.onus("deps --all").exits(2).says(&format!(
            "{manifest}: it declares a, which no lockfile holds"
        ));
        assert_eq!(
            desk.json("deps --dep other", 2)["facts"][0]["status"],
            "unknown"
        );
        desk.write(lockfile, full);
        assert_eq!(
            desk.json("deps --dep other", 0)["facts"][0]["status"],
            "established"
        );
    }
}

#[test]
fn a_workspaces_own_package_is_not_its_namesake_in_the_registry() {
    let desk = Desk::new();
    advise(&desk, "crates.io", "cache", "9.0.0");
    desk.write(
        "Cargo.lock",
        "[[package]]\nname = 'cache'\nversion = '0.1.0'\n",
    );
    desk.onus("deps --all --advisories osv")
        .exits(0)
        .says("own packages are none of a registry's: cache");
    desk.write("Cargo.lock", cargo_lock(&[("cache", "0.1.0")]));
    desk.onus("deps --all --advisories osv").exits(10);
}

#[test]
fn advisories_are_read_as_yaml_and_one_that_is_not_read_is_a_gap() {
    let desk = Desk::new();
    advise(&desk, "PyPI", "other", "1.0");
    let yaml = "id: PYSEC-2020-1\nmodified: 2026-01-01T00:00:00Z\naffected:\n- package: {ecosystem: PyPI, name: a}\n  ranges:\n  - type: ECOSYSTEM\n    events: [introduced: 0, fixed: 2.10]\n";
    for (name, text) in [
        ("osv/PYSEC-2020-1.yaml", yaml),
        ("osv/PYSEC-2020-1.md", "the same"),
        ("osv/README.md", ""),
        ("osv/.ci/a.yml", "on: push"),
    ] {
        desk.write(name, text);
    }
    for (version, code) in [("2.9+cpu", 10), ("2.10", 0)] {
        desk.write("requirements.txt", format!("a=={version}"));
        desk.onus("deps --all --advisories osv").exits(code);
    }
    for name in ["osv/all.zip", "osv/RUSTSEC-2020-0001.md", "osv/cut.json"] {
        desk.write(name, "{");
        desk.onus("deps --all --advisories osv").exits(2).says(name);
        std::fs::remove_file(desk.path(name)).unwrap();
    }
}

#[test]
fn a_lockfile_answers_only_for_a_version_that_the_manifest_accepts() {
    let desk = Desk::new();
    let lock = json!({"lockfileVersion": 3, "packages": {"": {}, "node_modules/lodash": {"version": "4.18.1"}}});
    desk.write("package-lock.json", lock.to_string());
    for (range, forced, code) in [
        ("4.17.4", "", 2),
        ("^3 || ~4.17", "", 2),
        (">=4 <5", "", 0),
        ("latest", "", 0),
        ("4.17.4", "lodash", 0),
    ] {
        desk.write(
            "package.json",
            json!({"overrides": {forced: "4.18.1"}}).to_string(),
        );
        desk.write(
            "example/package.json",
            json!({"dependencies": {"lodash": range}}).to_string(),
        );
        desk.onus("deps --all").exits(code);
    }
}
