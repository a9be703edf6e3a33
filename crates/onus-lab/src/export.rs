//! Folders that stand alone: a new case to fill in, and a case that reproduces without onus.

use std::path::Path;

use onus_core::json::json;
use onus_core::text::markdown;
use onus_core::{Code, Error, Result};

use crate::judge::CAVEAT;
use crate::model::{LibraryFunction, Models, lay_out};
use crate::run::Run;

fn write_all(folder: &Path, files: &[(&str, &str)]) -> Result<()> {
    if folder.is_file()
        || folder
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(Error::refused(
            Code::Exists,
            format!("{} is not an empty folder", folder.display()),
        ));
    }
    onus_files::create_folder(folder)?;
    files
        .iter()
        .try_for_each(|(name, text)| onus_files::write(&folder.join(name), text.as_bytes()))
}

pub fn scaffold(folder: &Path, today: &str) -> Result<()> {
    let model = |mean: &str| {
        format!(
            "import json\nimport sys\n\nfor line in sys.stdin:\n    numbers: list[int] = json.loads(line)\n    print(json.dumps({mean}))\n"
        )
    };
    let case = format!(
        "defect = \"The mean of an empty list crashes.\"\nboundaries = [\"Only lists of integers are modelled.\"]\nreferences = []\nreviewed = {today}\n\
         synthetic = true\nfixtures = \"fixtures.json\"\n\n[previous]\ncommand = [\"python3\", \"previous.py\"]\n\n[corrected]\ncommand = [\"python3\", \"corrected.py\"]\n"
    );
    let fixtures = json!({"vectors": [{"id": "control", "input": [1, 3], "corrected": 2}, {"id": "empty", "input": [], "corrected": {"rejected": "empty"}}]});
    let corrected = model("sum(numbers) / len(numbers) if numbers else {\"rejected\": \"empty\"}");
    write_all(
        folder,
        &[
            ("case.toml", &case),
            ("fixtures.json", &format!("{fixtures:#}\n")),
            ("previous.py", &model("sum(numbers) / len(numbers)")),
            ("corrected.py", &corrected),
        ],
    )
}

/// The name of a library's copy in its model's folder.
const LIBRARY: &str = "./library.so";

fn calling(function: &LibraryFunction) -> Vec<String> {
    let start = ["python3", "../function.py", LIBRARY].map(str::to_owned);
    start
        .into_iter()
        .chain([function.rva.to_string()])
        .chain(function.types.clone())
        .collect()
}

pub fn export(run: &Run<'_>, models: &Models, folder: &Path) -> Result<()> {
    let case = run.case;
    let functions = models
        .0
        .iter()
        .take(2)
        .map(|(_, model)| model.library_function())
        .collect::<Result<Vec<_>>>()?;
    let mut described = onus_core::json::to_value(&run.view());
    described["timeout"] = json!(case.timeout.unwrap_or(10));
    for ((name, spec), function) in case.models().zip(&functions) {
        described["models"][&name] = match (case.builtin, function) {
            (Some(builtin), _) => {
                json!({"folder": ".", "build": [], "command": ["python3", "models.py", builtin, name]})
            }
            (_, Some(function)) => {
                json!({"folder": name, "build": [], "command": calling(function)})
            }
            _ => json!({"folder": name, "build": spec.build, "command": spec.command}),
        };
    }
    let readme = format!(
        "# {}\n\n{}\n\nRun `python3 reproduce.py`. It runs both models, with no sandbox, and compares with `fixtures.json`.\n\n{CAVEAT} {}\n",
        markdown(&case.name),
        markdown(&case.defect),
        case.notice().unwrap_or_default()
    );
    let fixtures = format!("{described:#}\n");
    let mut files = vec![
        ("README.md", &readme[..]),
        ("fixtures.json", &fixtures),
        ("reproduce.py", include_str!("../assets/reproduce.py")),
    ];
    files.extend(
        case.builtin
            .map(|_| ("models.py", include_str!("../assets/models.py"))),
    );
    files.extend(
        functions
            .iter()
            .any(Option::is_some)
            .then_some(("function.py", include_str!("../assets/function.py"))),
    );
    write_all(folder, &files)?;
    for ((name, spec), function) in case
        .models()
        .zip(&functions)
        .filter(|_| case.builtin.is_none())
    {
        let own = std::path::absolute(folder.join(name))?;
        lay_out(case, spec, &own)?;
        if let Some(function) = function {
            std::fs::copy(&function.library, own.join(LIBRARY))?;
        }
    }
    Ok(())
}
