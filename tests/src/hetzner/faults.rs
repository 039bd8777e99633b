/// Hetzner's error codes, each with its HTTP status.
pub const ERROR_CODES: &[(&str, u16)] = &[
    ("json_error", 400),
    ("unauthorized", 401),
    ("token_readonly", 401),
    ("forbidden", 403),
    ("maintenance", 403),
    ("resource_limit_exceeded", 403),
    ("not_found", 404),
    ("conflict", 409),
    ("uniqueness_error", 409),
    ("resource_unavailable", 412),
    ("invalid_input", 422),
    ("placement_error", 422),
    ("resource_in_use", 422),
    ("locked", 423),
    ("protected", 423),
    ("rate_limit_exceeded", 429),
    ("server_error", 500),
    ("bad_gateway", 502),
    ("unavailable", 503),
    ("timeout", 504),
];

/// The HTTP status of an error code. Codes that only one operation answers with are not among [`ERROR_CODES`], and
/// nearly all have the status 422.
pub(super) fn status_of(code: &str) -> u16 {
    let others = [("deprecated_api_endpoint", 410), ("firewall_resource_not_found", 404)];
    ERROR_CODES.iter().chain(&others).find(|(known, _)| *known == code).map_or(422, |(_, status)| *status)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The call is refused with this code, and nothing is done.
    Refuse(&'static str),
    /// The call is carried out, and the answer is this error all the same.
    ActAndRefuse(&'static str),
    /// The call is carried out, and the connection breaks.
    LoseAnswer,
    /// The connection breaks, and the call is carried out only just before the next call of the same route.
    ActLate,
    /// The call is accepted, and its action with this command later fails with this code.
    FailAction(&'static str, &'static str),
}

#[derive(Default)]
pub struct Faults(Vec<(&'static str, Fault, u32)>);

impl Faults {
    /// Injects a fault into the next `times` calls of a route, such as `DELETE /servers/{id}`.
    pub fn inject(&mut self, route: &'static str, fault: Fault, times: u32) {
        self.0.push((route, fault, times));
    }

    pub fn are_spent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn take(&mut self, route: &str) -> Option<Fault> {
        let (_, fault, times) = self.0.iter_mut().find(|(injected, ..)| *injected == route)?;
        let fault = *fault;
        *times -= 1;
        self.0.retain(|(.., times)| *times > 0);
        Some(fault)
    }
}
