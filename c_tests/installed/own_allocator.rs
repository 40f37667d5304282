//! A Rust program with a global allocator of its own. It must build with gxcl's default features, and gxcl must then
//! allocate through it. It prints "42 42", as `sum.c` does.

use gxcl::{Communicator, Operator};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: every call is passed unchanged to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        unsafe { System.dealloc(start, layout) }
    }
}

fn main() {
    let allocations_before = ALLOCATIONS.load(Relaxed);
    let communicators = Communicator::init_all(2).unwrap();
    assert!(ALLOCATIONS.load(Relaxed) > allocations_before);

    let mut values = [20, 22];
    std::thread::scope(|scope| {
        for (comm, value) in communicators.into_iter().zip(values.chunks_mut(1)) {
            scope.spawn(move || comm.all_reduce_in_place(value, Operator::Sum).unwrap());
        }
    });
    println!("{} {}", values[0], values[1]);
}
