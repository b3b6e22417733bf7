//! Takes the terminal, and gives it back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use crossterm::event::{Event, MouseEventKind};
use crossterm::style::Print;
use crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::{Terminal, TerminalOptions, Viewport};
use rustix::process::{Signal, kill_current_process_group};
use signal_hook::consts::SIGCONT;

/// Reports of clicks and of the wheel. crossterm's command would also ask for every move of the pointer.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

static TAKEN: AtomicBool = AtomicBool::new(false);

type Output = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// The terminal while the dashboard has it.
pub struct Screen {
    output: Option<(Output, Rect)>,
    keys: Option<Receiver<Event>>,
    /// Set by SIGCONT. While the process was stopped, a shell had the terminal.
    was_continued: Arc<AtomicBool>,
}

/// `None` unless stdout is a terminal with a size. Open MPI gives rank 0 one of 0x0 when it is redirected.
pub fn stdout_size() -> Option<Rect> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    Some(Rect::new(0, 0, size.ws_col, size.ws_row)).filter(|area| !area.is_empty())
}

fn take() -> io::Result<()> {
    TAKEN.store(true, Ordering::SeqCst);
    crossterm::terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, Print(MOUSE_ON))
}

fn give_back() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        // A terminal that has hung up needs no restoring.
        let _ = crossterm::terminal::disable_raw_mode();
        let _ =
            execute!(io::stdout(), Print(MOUSE_OFF), crossterm::style::ResetColor, LeaveAlternateScreen, cursor::Show);
    }
}

impl Screen {
    /// Without keys no mode is changed at all: a launcher may kill rank 0 with no chance to undo one.
    pub fn open(with_keys: bool) -> io::Result<Self> {
        let mut screen = Self { output: None, keys: None, was_continued: Arc::default() };
        signal_hook::flag::register(SIGCONT, screen.was_continued.clone())?;
        if !with_keys {
            // Scrolls what was on the screen into its history.
            let rows = stdout_size().map_or(0, |area| area.height);
            execute!(io::stdout(), Print("\n".repeat(rows.into())))?;
            return Ok(screen);
        }
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report_panic(panic);
        }));
        take()?;
        let (sender, keys) = sync_channel(64);
        std::thread::spawn(move || {
            while let Ok(event) = crossterm::event::read() {
                let is_mouse = event.as_mouse_event().is_some_and(|mouse| !matches!(mouse.kind, MouseEventKind::Up(_)));
                if (event.is_key_press() || is_mouse) && sender.send(event).is_err() {
                    break;
                }
            }
        });
        screen.keys = Some(keys);
        Ok(screen)
    }

    /// A key, a click or a turn of the wheel.
    pub fn next_input(&self, patience: Duration) -> Option<Event> {
        match self.keys.as_ref().map(|keys| keys.recv_timeout(patience)) {
            Some(Ok(key)) => return Some(key),
            Some(Err(std::sync::mpsc::RecvTimeoutError::Timeout)) => {}
            _ => std::thread::sleep(patience),
        }
        None
    }

    /// Does what Ctrl-Z does where raw mode has not made it a key. It returns when the shell resumes the process.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        kill_current_process_group(Signal::TSTP)?;
        self.was_continued.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Whether what was drawn is no longer on the screen.
    pub fn is_stale(&self) -> bool {
        self.was_continued.load(Ordering::SeqCst) || self.output.as_ref().map(|(_, area)| *area) != stdout_size()
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        if self.is_stale() {
            // ratatui's own drop prints, and so panics, when the terminal has hung up.
            std::mem::forget(self.output.take_if(|_| stdout_size().is_none()));
            self.output = None;
            if self.was_continued.swap(false, Ordering::SeqCst) && self.keys.is_some() {
                give_back();
                take()?;
            }
            // A window can have no size for a while, as when a multiplexer detaches.
            let Some(area) = stdout_size() else { return Ok(()) };
            execute!(io::stdout(), Clear(ClearType::All))?;
            let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
            self.output =
                Some((Terminal::with_options(backend, TerminalOptions { viewport: Viewport::Fixed(area) })?, area));
        }
        if let Some((output, area)) = &mut self.output {
            output.draw(|frame| {
                paint(frame.buffer_mut());
                if self.keys.is_none() {
                    frame.set_cursor_position((area.right() - 1, area.bottom() - 1));
                }
            })?;
        }
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // ratatui's own drop prints, and so panics, when the terminal has hung up.
        std::mem::forget(self.output.take());
        if self.keys.is_none() {
            let _ = execute!(io::stdout(), Print("\n"));
        }
        give_back();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    const IN_A_PTY: &str = "COLLSCOPE_TEST_IN_A_PTY";

    /// Runs itself again in a pseudo-terminal, and there takes the screen and panics.
    #[test]
    fn a_panic_gives_the_terminal_back_before_it_is_reported() {
        if std::env::var_os(IN_A_PTY).is_some() {
            let _screen = Screen::open(true).unwrap();
            panic!("planted");
        }
        let pty = portable_pty::native_pty_system().openpty(portable_pty::PtySize::default()).unwrap();
        let modes = format!("{:?}", pty.master.get_termios());
        let mut command = portable_pty::CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["a_panic_gives_the_terminal_back", "--nocapture"]);
        command.env(IN_A_PTY, "1");
        let mut child = pty.slave.spawn_command(command).unwrap();
        drop(pty.slave);
        let mut shown = String::new();
        pty.master.try_clone_reader().unwrap().read_to_string(&mut shown).unwrap();
        child.wait().unwrap();
        let positions = ["\x1b[?1049h", "\x1b[?1049l", "planted"].map(|part| shown.find(part).unwrap());
        assert!(positions.is_sorted(), "{shown}");
        assert_eq!(format!("{:?}", pty.master.get_termios()), modes);
    }
}
