//! Parses a long text on every core, with the rows and the errors that one core would find.
//!
//! Only a parser that has read everything before it can tell where a row starts, since a line may end within quotes. So
//! the text is cut at line ends, and each piece is parsed on the guess that it starts with a row. The pieces are then
//! taken in order. Where the one before did end with a whole row, the guess held. Otherwise that work is dropped, and
//! the piece is parsed again behind the unfinished row.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use pando_types::{Result, error};

use super::builder::{BLOCK_BYTES, BLOCK_ROWS};
use super::window::{Piece, Window};
use super::{InputBlock, ReadBlock};
use crate::Options;
use crate::options::{PARALLEL_PARSING, PIECE_BYTES};

/// The parser of a text format, past any header.
pub trait ParseRows: Send + 'static {
    /// What it remembers between two rows that changes how it reads the next.
    type Place: PartialEq;

    fn place(&self) -> Self::Place;

    /// Another parser at the same place.
    fn fork(&self) -> Self;

    /// Whether a line that starts with `text` is likely to start a row.
    fn may_start_row(&self, text: &[u8]) -> bool;

    /// `None` once the window has no whole row left.
    fn next_block(&mut self, window: &mut Window) -> Result<Option<InputBlock>>;
}

pub struct Reader<'a, P: ParseRows> {
    input: Window<'a>,
    parser: P,
    is_parallel: bool,
    piece_bytes: usize,
    /// What is left of the pieces that were taken. It starts with a row.
    rest: Window<'static>,
    ahead: VecDeque<Ahead<P>>,
    /// Whether the last cut was made where a row is likely to start.
    is_at_row: bool,
    /// Guessing begins after the first block. Most inputs have no second, and the parser is then among the rows.
    has_begun: bool,
}

enum Ahead<P: ParseRows> {
    Unparsed(Piece),
    /// With the place that the parser was taken to be at.
    Guessed(P::Place, mpsc::Receiver<Guess<P>>),
}

struct Guess<P> {
    piece: Piece,
    parser: P,
    block: Result<Option<InputBlock>>,
}

impl<'a, P: ParseRows> Reader<'a, P> {
    pub fn new(parser: P, input: Window<'a>, options: &Options) -> Self {
        Self {
            input,
            parser,
            is_parallel: options.settings.get(PARALLEL_PARSING),
            piece_bytes: (options.settings.get(PIECE_BYTES) as usize).clamp(1, BLOCK_BYTES),
            rest: Window::over(Piece::default()),
            ahead: VecDeque::new(),
            is_at_row: true,
            has_begun: false,
        }
    }

    /// Keeps a piece under way for each core, and one more.
    fn cut_ahead(&mut self) -> Result<()> {
        let wanted = if self.has_begun { rayon::current_num_threads() + 1 } else { 1 };
        while self.ahead.len() < wanted
            && let Some((piece, ends_row)) =
                self.input.cut(BLOCK_ROWS, self.piece_bytes, |line| self.parser.may_start_row(line))?
        {
            let starts_row = std::mem::replace(&mut self.is_at_row, ends_row);
            self.ahead.push_back(match starts_row && self.has_begun {
                true => Ahead::Guessed(self.parser.place(), guess(self.parser.fork(), piece)),
                false => Ahead::Unparsed(piece),
            });
        }
        Ok(())
    }

    fn next_from_pieces(&mut self) -> Result<Option<InputBlock>> {
        let mut unfinished = 0;
        loop {
            // Waiting for the text to double keeps a very long row from being scanned often.
            if self.rest.unread() >= 2 * unfinished || self.rest.is_last() {
                if let Some(block) = self.parser.next_block(&mut self.rest)? {
                    return Ok(Some(block));
                }
                unfinished = self.rest.unread();
            }
            self.cut_ahead()?;
            match self.ahead.pop_front() {
                // The parser may object to where the input ends, and has not seen that if there was no piece at all.
                None => return self.parser.next_block(&mut self.input),
                Some(Ahead::Unparsed(piece)) => self.rest.append(piece),
                Some(Ahead::Guessed(place, outcome)) => {
                    let Guess { piece, parser, block } =
                        outcome.recv().map_err(|_| error!(LOGICAL_ERROR, "Parsing failed with a panic"))?;
                    if self.rest.unread() > 0 || place != self.parser.place() {
                        self.rest.append(piece);
                        continue;
                    }
                    (self.rest, self.parser) = (Window::over(piece), parser);
                    if let Some(block) = block? {
                        return Ok(Some(block));
                    }
                }
            }
        }
    }
}

/// Parses a piece's first block on the shared threads. Lines that hold many rows leave more for the taker.
fn guess<P: ParseRows>(mut parser: P, piece: Piece) -> mpsc::Receiver<Guess<P>> {
    let (sender, outcome) = mpsc::channel();
    let parse = AssertUnwindSafe(move || {
        let mut window = Window::over(piece);
        let block = parser.next_block(&mut window);
        _ = sender.send(Guess { piece: window.into_piece(), parser, block });
    });
    // A panic that reached the pool would end the process. This way it drops the sender, and fails one insert.
    rayon::spawn(move || _ = catch_unwind(parse));
    outcome
}

impl<P: ParseRows> ReadBlock for Reader<'_, P> {
    fn next_block(&mut self) -> Result<Option<InputBlock>> {
        if !self.is_parallel {
            return self.parser.next_block(&mut self.input);
        }
        self.next_from_pieces().inspect(|_| self.has_begun = true)
    }
}
