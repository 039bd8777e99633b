use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|word| word == davit_matcher::COMMAND) {
        return davit_matcher::main().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    davit::commands::main()
}
