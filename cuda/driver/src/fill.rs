//! Filling memory with a value.

use abi::{FillParams, Result, Side3d, entry_points};

use crate::copy::{Rows, Span};
use crate::handle::Handle;
use crate::mirror::host_bytes;
use crate::require;
use crate::stream::{Stream, enqueue};
use crate::work::Work;

pub fn fill(params: &FillParams) -> Result {
    let &FillParams { address, pitch, value, element_bytes, width, height } = params;
    require(matches!(element_bytes, 1 | 2 | 4) && address.is_multiple_of(element_bytes.into()))?;
    let width = width.saturating_mul(element_bytes as usize);
    if width == 0 || height == 0 {
        return Ok(());
    }
    let side = Side3d::new(address, pitch).on_device();
    Rows::new(&side, [width, height, 1])?.repeat(|span| fill_span(span, value, element_bytes))
}

fn fill_span(span: &Span, value: u32, element_bytes: u32) -> Result {
    match span {
        &Span::Host(address, bytes) => {
            // SAFETY: see `Span::Host`.
            let row = unsafe { host_bytes(address, bytes) };
            match element_bytes {
                1 => row.fill(value as u8),
                2 => row.as_chunks_mut().0.fill((value as u16).to_le_bytes()),
                _ => row.as_chunks_mut().0.fill(value.to_le_bytes()),
            }
            Ok(())
        }
        Span::Pinned(..) => fill_span(&span.settled()?, value, element_bytes),
        Span::Device(context, row) => context.attempt(|| match element_bytes {
            1 => context.stream.fill(row, value as u8),
            2 => context.stream.fill(&row.cast()?, value as u16),
            _ => context.stream.fill(&row.cast()?, value),
        }),
    }
}

type On = Handle<Stream>;

fn enqueue_fill<T: Into<u32>>(to: u64, pitch: usize, value: T, size: [usize; 2], on: On) -> Result {
    let (value, element_bytes, [width, height]) = (value.into(), size_of::<T>() as u32, size);
    enqueue(on, Work::Fill(FillParams { address: to, pitch, value, element_bytes, width, height }))
}

/// Each type of value has four calls: for a row or for rows, on the null stream or on any.
macro_rules! fills {
    ($($value:ty: $row:ident $row_on:ident $rows:ident $rows_on:ident;)*) => {
        entry_points! {
            $(
                fn $row[_ptds](to: u64, value: $value, count: usize) {
                    $row_on(to, value, count, On::NULL)
                }

                fn $row_on[_ptsz](to: u64, value: $value, count: usize, on: On) {
                    $rows_on(to, 0, value, count, 1, on)
                }

                fn $rows[_ptds](to: u64, pitch: usize, value: $value, width: usize, height: usize) {
                    $rows_on(to, pitch, value, width, height, On::NULL)
                }

                fn $rows_on[_ptsz]
                    (to: u64, pitch: usize, value: $value, width: usize, height: usize, on: On) {
                    enqueue_fill(to, pitch, value, [width, height], on)
                }
            )*
        }
    };
}

fills! {
    u8: cuMemsetD8_v2 cuMemsetD8Async cuMemsetD2D8_v2 cuMemsetD2D8Async;
    u16: cuMemsetD16_v2 cuMemsetD16Async cuMemsetD2D16_v2 cuMemsetD2D16Async;
    u32: cuMemsetD32_v2 cuMemsetD32Async cuMemsetD2D32_v2 cuMemsetD2D32Async;
}
