//! A topic's id tells it from an earlier one of the same name. The rdkafka crate has no safe call for it.

use std::ffi::{CStr, CString};

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::cluster::PATIENCE;

#[derive(Clone, Debug, PartialEq)]
pub struct TopicInfo {
    pub id: String,
    pub partitions: i32,
}

type Described = (String, Result<TopicInfo, RDKafkaErrorCode>);

/// Frees one of librdkafka's objects.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: it was made with the function that frees it, and nothing else owns the pointer.
            unsafe { (self.1)(self.0) }
        }
    }
}

/// An id is empty if the broker has none.
pub(super) fn describe<C: ClientContext>(client: &Client<C>, topics: &[String]) -> Result<Vec<Described>, KafkaError> {
    let names = topics.iter().map(|topic| CString::new(topic.as_str())).collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (kafka, patience) = (client.native_ptr(), PATIENCE.as_millis() as i32);
    // SAFETY: the client and the names outlive the block, and whatever is read from the event is copied before that
    // is freed. The queue is this call's own, so an event on it is the answer to this request.
    unsafe {
        let queue = Owned(sys::rd_kafka_queue_new(kafka), sys::rd_kafka_queue_destroy);
        let asked = sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let asked = Owned(asked, sys::rd_kafka_TopicCollection_destroy);
        let options = sys::rd_kafka_AdminOptions_new(kafka, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned(options, sys::rd_kafka_AdminOptions_destroy);
        sys::rd_kafka_AdminOptions_set_request_timeout(options.0, patience, std::ptr::null_mut(), 0);
        sys::rd_kafka_DescribeTopics(kafka, asked.0, options.0, queue.0);
        let event = Owned(sys::rd_kafka_queue_poll(queue.0, patience + 1_000), sys::rd_kafka_event_destroy);
        let code = match event.0.is_null() {
            true => RDKafkaErrorCode::OperationTimedOut,
            false => sys::rd_kafka_event_error(event.0).into(),
        };
        if code != RDKafkaErrorCode::NoError {
            return Err(KafkaError::MetadataFetch(code));
        }
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.0);
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let read = |index| {
            let topic = *descriptions.add(index);
            let name = CStr::from_ptr(sys::rd_kafka_TopicDescription_name(topic)).to_string_lossy().into_owned();
            let error = sys::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() {
                return (name, Err(sys::rd_kafka_error_code(error).into()));
            }
            let (id, mut partitions) = (sys::rd_kafka_TopicDescription_topic_id(topic), 0);
            sys::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
            let id = match (sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id))
            {
                (0, 0) => String::new(),
                (high, low) => format!("{high:016x}{low:016x}"),
            };
            (name, Ok(TopicInfo { id, partitions: partitions as i32 }))
        };
        Ok((0..count).map(read).collect())
    }
}
