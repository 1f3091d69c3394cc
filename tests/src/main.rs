//! The program, with a way to make one of its threads panic.

fn main() -> std::process::ExitCode {
    if let Some(trigger) = std::env::var_os("TEST_PANIC_ON_FILE") {
        std::thread::spawn(move || {
            while std::fs::metadata(&trigger).is_err() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            panic!("a planted panic");
        });
    }
    plaudit::cli::main()
}
