//! A schedule's days are those of Vixie's cron.

use davit_tests::stack::Stack;
use davit_tests::text;
use jiff::Timestamp;
use serde_json::json;

#[tokio::test]
async fn a_day_field_that_begins_with_a_star_narrows_the_other() {
    let stack = Stack::without_adding(0, &[]).await;
    for (cron, days, weekday) in [("0 0 1-7 * */7", 1..=7, 0), ("0 0 29 2 */7", 29..=29, 0), ("0 0 */31 2 3", 1..=1, 3)]
    {
        let schedule = stack.api.put("/v1/schedules/s", &json!({"cron": cron, "run": {"stop": "a"}})).await.succeeded();
        let next = text(&schedule["next_run_at"]).parse::<Timestamp>().unwrap();
        let date = jiff::tz::Offset::UTC.to_datetime(next).date();
        assert!(days.contains(&date.day()) && date.weekday().to_sunday_zero_offset() == weekday, "{cron}: {date}");
    }
}
