fn main() -> std::process::ExitCode {
    plaudit::cli::main()
}
