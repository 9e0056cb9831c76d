use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

/// A web server on loopback that gives one page, and keeps what is posted to it.
#[derive(Clone)]
pub struct Web {
    pub port: u16,
    page: Arc<Mutex<String>>,
    posts: Arc<Mutex<Vec<serde_json::Value>>>,
}

impl Web {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self { port: listener.local_addr().unwrap().port(), page: Arc::default(), posts: Arc::default() };
        let served = web.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = served.answer(BufReader::new(stream)))
        });
        web
    }

    fn answer(&self, mut stream: BufReader<std::net::TcpStream>) -> std::io::Result<()> {
        let head = Vec::from_iter(stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body)?;
        self.posts.lock().unwrap().extend(serde_json::from_slice::<serde_json::Value>(&body).ok());
        let page = self.page.lock().unwrap().clone();
        let kind = "content-type: text/plain; version=0.0.4";
        write!(
            stream.get_mut(),
            "HTTP/1.1 200 OK\r\n{kind}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{page}",
            page.len()
        )
    }

    pub fn show(&self, page: &str) {
        *self.page.lock().unwrap() = page.into();
    }

    /// The `event` of each post.
    pub fn events(&self) -> Vec<String> {
        self.posts.lock().unwrap().iter().map(|post| post["event"].as_str().unwrap().into()).collect()
    }
}

/// Serves a folder's files on loopback to whoever sends this `Authorization` header, and gives the port.
pub fn serve_folder(folder: std::path::PathBuf, authorization: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = move |mut stream: std::net::TcpStream| {
        let head =
            Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
        let (status, body) = match std::fs::read(folder.join(path.trim_start_matches('/'))) {
            _ if !head.iter().any(|line| line.ends_with(authorization)) => {
                ("401 Unauthorized\r\nwww-authenticate: Basic realm=\"r\"", Vec::new())
            }
            Ok(body) => ("200 OK", body),
            Err(_) => ("404 Not Found", Vec::new()),
        };
        write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len())?;
        stream.write_all(&body)
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = answer(stream)));
    port
}
