//! HTTP to the authority. The library's own client drops `Retry-After` from a refusal, and has no time-out.

use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::{Request, Response, StatusCode, header};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient, Problem};
use std::pin::Pin;
use std::time::{Duration, SystemTime};

const DEADLINE: Duration = Duration::from_secs(30);
const USUAL_PAUSE: Duration = Duration::from_secs(3600);
/// No limit of Let's Encrypt's lasts longer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
#[error("the authority asks for a pause of {} s: {detail}", pause.as_secs())]
pub struct RateLimited {
    pub pause: Duration,
    detail: String,
}

#[derive(Clone)]
pub struct Transport(reqwest::Client);

/// The client for the authority and for Cloudflare.
pub fn client() -> reqwest::Result<reqwest::Client> {
    let agent = concat!("davit/", env!("CARGO_PKG_VERSION"));
    reqwest::Client::builder().timeout(DEADLINE).redirect(reqwest::redirect::Policy::none()).user_agent(agent).build()
}

/// How long an answer asks its client to stay away, if it does.
fn pause(status: StatusCode, retry_after: Option<&str>, now: SystemTime) -> Option<Duration> {
    let until = |date| Some(httpdate::parse_http_date(date).ok()?.duration_since(now).unwrap_or_default());
    let asked = retry_after.and_then(|text| text.parse().map(Duration::from_secs).ok().or_else(|| until(text)));
    let pause = match status {
        StatusCode::TOO_MANY_REQUESTS => asked.unwrap_or(USUAL_PAUSE),
        StatusCode::SERVICE_UNAVAILABLE => asked?,
        _ => return None,
    };
    Some(pause.min(LONGEST_PAUSE))
}

impl Transport {
    pub fn new() -> reqwest::Result<Self> {
        client().map(Self)
    }

    async fn send(
        self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Result<BytesResponse, Box<dyn std::error::Error + Send + Sync>> {
        let (head, body) = request.into_parts();
        let answer = self.0.execute(Request::from_parts(head, body.collect().await?.to_bytes()).try_into()?).await?;
        let retry_after = answer.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        let Some(pause) = pause(answer.status(), retry_after, SystemTime::now()) else {
            return Ok(Response::from(answer).into());
        };
        let detail = answer.json::<Problem>().await.ok().and_then(|problem| problem.detail);
        Err(RateLimited { pause, detail: detail.unwrap_or_else(|| "it gave no reason".into()) }.into())
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let sending = self.clone().send(request);
        Box::pin(async { sending.await.map_err(Error::Other) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_order_that_meets_a_rate_limit_says_how_long_to_wait() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let authority = crate::Authority::new(format!("http://{}", listener.local_addr().unwrap()), &[1; 32]).unwrap();
        let refuse = async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "90")], r#"{"detail": "too many"}"#);
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
        let error = authority.obtain("a.test", Default::default(), async |_| Ok(())).await.err().unwrap();
        assert_eq!(error.downcast_ref::<RateLimited>().unwrap().pause.as_secs(), 90);
        assert!(error.to_string().ends_with("too many"));
    }

    #[test]
    fn retry_after_is_read_in_both_forms_and_only_from_a_refusal() {
        let seconds = |status, text| {
            pause(StatusCode::from_u16(status).unwrap(), text, SystemTime::UNIX_EPOCH).map(|pause| pause.as_secs())
        };
        assert_eq!(seconds(429, Some("90")), Some(90));
        assert_eq!(seconds(503, Some("Thu, 01 Jan 1970 00:02:00 GMT")), Some(120));
        assert_eq!([seconds(429, None), seconds(429, Some("99999999999"))], [Some(3600), Some(604_800)]);
        assert_eq!([seconds(200, Some("3")), seconds(503, None)], [None, None]);
    }
}
