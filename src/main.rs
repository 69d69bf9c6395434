//! The `qtool` command.

fn main() -> std::process::ExitCode {
    qtool::run_command_line()
}
