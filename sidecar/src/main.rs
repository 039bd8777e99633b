use davit::workload::flow::matcher;
use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|word| word == matcher::COMMAND) {
        return matcher::main().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    davit::cli::main()
}
