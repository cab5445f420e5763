//! Pointers from C. Only a foreign caller or a reference makes one, so each is null or as valid as
//! CUDA's documentation demands, and using it is safe.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

use crate::{Result, Status};

/// Where a result goes.
#[repr(transparent)]
pub struct Out<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<'a, T> From<&'a mut T> for Out<'a, T> {
    fn from(place: &'a mut T) -> Self {
        Self(place, PhantomData)
    }
}

impl<T: Copy> Out<'_, T> {
    pub const NULL: Self = Self(std::ptr::null_mut(), PhantomData);

    pub fn set(self, value: T) -> Result {
        if self.0.is_null() {
            return Err(Status::INVALID_VALUE);
        }
        // SAFETY: see the module.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// Sets a result that the caller need not ask for.
    pub fn offer(self, value: T) {
        _ = self.set(value);
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// # Safety
    /// The caller must have given room for `values`.
    pub unsafe fn set_all(self, values: &[T]) -> Result {
        if self.0.is_null() {
            return Err(Status::INVALID_VALUE);
        }
        // SAFETY: as required.
        unsafe { self.0.copy_from(values.as_ptr(), values.len()) };
        Ok(())
    }
}

/// A value or an array that the caller lends.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<'a, T>(*const T, PhantomData<&'a T>);

impl<'a, T> From<&'a T> for In<'a, T> {
    fn from(value: &'a T) -> Self {
        Self(value, PhantomData)
    }
}

impl<T: Copy> Default for In<'_, T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<'a, T: Copy> In<'a, T> {
    pub const NULL: Self = Self(std::ptr::null(), PhantomData);

    /// # Safety
    /// The pointer must be null, or valid for as long as it is used.
    pub unsafe fn from_raw(pointer: *const T) -> Self {
        Self(pointer, PhantomData)
    }

    /// # Safety
    /// The result may be read only if the caller gave a `U`.
    pub unsafe fn cast<U>(self) -> In<'a, U> {
        In(self.0.cast(), PhantomData)
    }

    pub fn get(self) -> Result<T> {
        // SAFETY: see the module.
        unsafe { self.0.as_ref() }.copied().ok_or(Status::INVALID_VALUE)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// # Safety
    /// The caller must have given an array of at least `count` elements.
    pub unsafe fn slice(self, count: usize) -> Result<&'a [T]> {
        match count {
            0 => Ok(&[]),
            _ if self.0.is_null() => Err(Status::INVALID_VALUE),
            // SAFETY: as required.
            _ => Ok(unsafe { std::slice::from_raw_parts(self.0, count) }),
        }
    }
}

/// A C string.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> From<&'a CStr> for Text<'a> {
    fn from(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }
}

impl<'a> Text<'a> {
    pub fn get(self) -> Result<&'a CStr> {
        // SAFETY: see the module.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }).ok_or(Status::INVALID_VALUE)
    }

    pub fn to_str(self) -> Result<&'a str> {
        self.get()?.to_str().map_err(|_| Status::INVALID_VALUE)
    }
}
