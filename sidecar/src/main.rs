fn main() -> std::process::ExitCode {
    davit::cli::main()
}
