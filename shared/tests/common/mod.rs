use davit_shared::model::spec::Invalid;

/// Also checks that no error repeats `hunter2`, which the tests use as a secret.
#[track_caller]
pub fn assert_refused<T>(result: Result<T, Invalid>, path: &str, cause: &str) {
    let errors = result.err().unwrap_or_else(|| panic!("{path}: `{cause}` was not said")).errors;
    assert!(errors[0].path == path && errors[0].message.contains(cause), "{path}, {cause}: {errors:?}");
    assert!(!format!("{errors:?}").contains("hunter2"), "{errors:?}");
}
